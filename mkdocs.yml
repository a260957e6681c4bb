site_name: torchmap
theme:
  name: material
  font: false
  features: [content.code.copy]
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
nav:
  - index.md
  - metric.md
  - adapters.md
  - lightning.md
  - integrations.md
  - migrating.md
  - distributed.md
  - storing.md
  - command.md
  - formats.md
  - protocols.md
  - shapes.md
  - analysis.md
  - report.md
  - performance.md
  - architecture.md
  - api.md
