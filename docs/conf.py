"""Settings of the manual's site."""

project = "ddhmc_jax"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = project
html_show_copyright = False
myst_heading_anchors = 2
add_module_names = False
autodoc_typehints = "none"
autodoc_member_order = "groupwise"
napoleon_use_ivar = True
