site_name: capsjax
site_description: Fast capsule networks for JAX
docs_dir: build/docs  # which scripts/gather_site.py makes
use_directory_urls: false  # so that the site opens from a disk too

nav:
  - Home: README.md
  - capsules.md
  - Turn a digit: play/index.html
  - training.md
  - files.md
  - serving.md
  - research.md
  - experiments.md
  - running.md
  - results.md
  - api.md
  - Changelog: CHANGELOG.md
  - Contributing: WORKSPACE.md

theme:
  font: false
  features: [content.code.copy, navigation.sections, toc.follow]

extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [scripts/site_docstrings.py]
            heading_level: 2
            show_root_heading: true
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            members_order: [__all__, source]
            filters: ["!^_", "^__call__$", "!^setup$"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, returns_multiple_items: false}
