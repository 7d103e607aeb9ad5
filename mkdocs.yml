site_name: trajlake
use_directory_urls: false # So that the site opens from a folder.
hooks: [docs/hooks.py]
exclude_docs: |
  /hooks.py
  __pycache__/
validation: { omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn }

theme:
  name: material
  font: false # Nothing is fetched from the network.
  features: [navigation.sections, content.code.copy, toc.follow]
extra_css: [site.css]
markdown_extensions: [tables, pymdownx.superfences, toc: { permalink: true, toc_depth: 4 }]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            show_signature_annotations: true
            line_length: 90
            merge_init_into_class: true
            inherited_members: true
            members_order: source
            filters: ["!^_"]
            docstring_section_style: list

nav:
  - Begin: [Overview: index.md, install.md, Tutorial: tutorial.md, glossary.md]
  - Bring data in: [logs.md, ingest.md, cameras.md]
  - Prepare it: [query.md, views.md, selections.md]
  - Train: [samples.md, trainers.md, loading.md, tokens.md, replay.md, migrating.md]
  - Act: [acting.md, control.md]
  - Keep it running: [upkeep.md, cache.md, scale.md]
  - How files are read: [formats.md, tables.md, clocks.md, readings.md, inference.md]
  - Reference: [api.md, cli.md, batches.md, audit.md, format.md, performance.md]
  - Project: [CHANGELOG.md, CONTRIBUTING.md]
