title: Shrink and Select
author: The Shrink and Select contributors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [.venv, _build, _ext, notebooks, "**.ipynb_checkpoints", ".*_cache", .hypothesis]

repository:
  url: ""  # the URL on GitHub; once it is set, pages get repository and Binder buttons
  branch: main

launch_buttons:
  notebook_interface: jupyterlab

execute:
  # Stored outputs are never published: every number and figure comes from a fresh run.
  execute_notebooks: force
  timeout: 300
  stderr_output: error

parse:
  myst_enable_extensions: [colon_fence, dollarmath, deflist]

bibtex_bibfiles: [chapters/references.bib]

latex:
  latex_engine: xelatex
  use_jupyterbook_latex: false
  latex_documents:
    targetname: shrink-and-select.tex

sphinx:
  recursive_update: true
  extra_extensions:
    - sphinx.ext.autodoc
    - sphinx.ext.napoleon
    - sphinx.ext.viewcode
    - sphinx_exercise
    - sphinx_proof
  local_extensions:
    _ext: .
  config:
    templates_path: [_templates]
    autodoc_typehints: none
    autodoc_member_order: bysource
    strip_signature_backslash: true  # otherwise coef_ is parsed as a link, and loses its underscore
    copybutton_exclude: .gp, .go  # an example's prompts and output
    napoleon_use_param: false
    napoleon_use_rtype: false
    napoleon_use_ivar: true
    napoleon_attr_annotations: false
    bibtex_reference_style: author_year
    myst_heading_anchors: 3
    nb_merge_streams: true
    latex_domain_indices: false
    latex_elements:
      papersize: a4paper
      extraclassoptions: oneside
      fvset: \fvset{fontsize=\footnotesize}
      printindex: ""
      tableofcontents: \renewcommand{\contentsname}{Contents}\sphinxtableofcontents
      preamble: |
        \setlength{\emergencystretch}{3em}
        \setlength{\tymin}{90pt} % a narrower column would truncate a long name
        \newcolumntype{T}{L}
        % A box stays on one page, because a table in a broken box runs into the footer.
        \AddToHook{env/sphinxadmonition/before}{\par\smallskip\noindent\minipage{\linewidth}}
        \AddToHook{env/sphinxadmonition/after}{\endminipage\par\medskip}
    html_theme_options:
      navbar_persistent: []  # without this the chapter menu does not open on a phone
