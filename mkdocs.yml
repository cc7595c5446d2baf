site_name: daskconform
site_description: Conformal prediction, LOCO and cross-validation with confidence, on Dask
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
exclude_docs: |
  *.py
markdown_extensions:
  - pymdownx.snippets: {check_paths: true}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
nav:
  - Home: index.md
  - getting-started.md
  - Methods:
      - choosing.md
      - prediction-bands.md
      - full-conformal.md
      - targets.md
      - distributions.md
      - classification.md
      - outliers.md
      - importance.md
      - cvc.md
      - groups.md
      - time-series.md
      - learners.md
  - Using it:
      - inputs.md
      - plots.md
      - estimators.md
      - command-line.md
      - migrating.md
  - At scale:
      - large-data.md
      - engines.md
      - streamed.md
      - stores.md
      - kubernetes.md
      - jupyterhub.md
      - performance.md
  - Reference:
      - api.md
      - architecture.md
      - contributing.md
