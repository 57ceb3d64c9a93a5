"""The report's Jinja2 templates, installed as auditor.templates."""
