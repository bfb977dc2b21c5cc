"""Sphinx's settings. `make docs` builds the manual."""

from importlib import metadata

project = "sb3_maxent"
release = metadata.version(project)

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.viewcode"]
myst_heading_anchors = 4
autodoc_typehints = "description"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False
default_role = "literal"

html_theme = "sphinx_rtd_theme"
html_show_copyright = False
