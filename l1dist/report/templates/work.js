{# The scripts about the reader's corrections and names. #}
{% for name in (
  "matching.js", "notebook.js", "spelling.js", "corrections.js", "names.js", "entries.js",
  "fields.js", "download.js", "other_jobs.js", "form.js",
) %}
{% include name %}

{% endfor %}
