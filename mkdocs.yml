site_name: capsjax
site_description: Fast capsule networks for JAX
docs_dir: build/docs  # which scripts/gather_site.py makes
use_directory_urls: false  # so that the site opens from a disk too

nav:
  - Home: README.md
  - capsules.md
  - poses.md
  - pretrained.md
  - Your data: [python.md, your-data.md, files.md, tasks.md, evidence.md, serving.md]
  - Studies: [experiments.md, results.md, data.md]
  - Library: [library.md, research.md, extending.md, performance.md, kernels.md, api.md]
  - Running: [clusters.md, run-directory.md]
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
