{# The page's scripts, which share one scope. Each may use those above it as soon as it starts. #}
{% for name in (
  "parts.js", "paging.js", "labels.js", "rows.js", "work.js",
  "cards.js", "query.js", "trail.js", "finder.js", "legend.js", "classes.js", "plots.js", "changes.js",
  "camera.js", "captions.js", "map.js", "report.js",
) %}
{% include name %}

{% endfor %}
