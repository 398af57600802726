site_name: torchshape
site_description: The geometry of a network's hidden representations
site_dir: build/site
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs, search.highlight]
extra_css: [site.css]

nav:
  - Start:
      - Questions and installation: index.md
      - Tutorial: tutorial.md
  - Guides:
      - guides/choose-a-layer.md
      - guides/homologues.md
      - guides/fine-tuning.md
      - guides/training.md
      - guides/other-models.md
      - guides/extending.md
  - Commands:
      - Measuring layers: command.md
      - What a layer knows: layers.md
      - Elastic distance and search: search.md
      - Comparing checkpoints: drift.md
      - Input files and labels: input.md
      - Protein models: models.md
      - Stored embeddings: store.md
      - Dimension studies: dimension-studies.md
  - Library:
      - Choosing an estimator: choosing.md
      - Shapes, filtrations and dimension: estimators.md
      - Spread and similarity: points.md
      - Error bars: intervals.md
      - The probe: probe.md
      - Training: training.md
  - API:
      - Overview: api.md
      - api/shapes.md
      - api/structure-and-labels.md
      - api/dimension.md
      - api/similarity.md
      - api/probe.md
      - api/metrics.md
      - api/proteins.md
  - About:
      - Against the papers: published.md
      - Accuracy, speed and memory: measurements.md
      - Development: development.md

validation:
  anchors: warn
  unrecognized_links: warn

hooks: [scripts/site_hooks.py]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-_.,:()/]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["scripts/site_hooks.py:Docstrings"]
            docstring_options: {warnings: false, returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: [update]
            line_length: 88
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
