"""Sphinx settings; `make docs` builds the site."""

project = "skal"
extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc", "sphinx.ext.autosummary"]
html_theme = "furo"
html_title = "skal"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
templates_path = ["_templates"]
exclude_patterns = ["_templates"]
numpydoc_show_class_members = False
autodoc_typehints = "none"
# scikit-learn adds these methods, and their docstrings point into its own manual.
autodoc_default_options = {
    "exclude-members": "get_metadata_routing, get_params, set_params, set_output, "
    "set_fit_request, set_partial_fit_request, set_score_request, set_fit_resample_request"
}
