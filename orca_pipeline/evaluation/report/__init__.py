"""The results of Harbor jobs as tables, figures and a page."""
