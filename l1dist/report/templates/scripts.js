{# The page's scripts, which share one scope. Each may use those above it as soon as it starts. #}
{% for name in ("parts.js", "work.js", "rows.js", "map.js", "report.js") %}
{% include name %}

{% endfor %}
