"""Plans, progress and results as tables, figures and pages."""
