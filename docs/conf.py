"""Settings for Sphinx, which `make docs` runs."""

from importlib import metadata

project, release = "bigpca", metadata.version("bigpca")
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_show_copyright = "furo", False
default_role = "literal"
myst_heading_anchors = 3
autodoc_typehints, autodoc_member_order = "none", "bysource"
napoleon_use_ivar = True
