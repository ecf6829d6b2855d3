site_name: Cellweave
# So that site/index.html opens from the disk, with no server and no network.
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from the web.
  navigation_depth: 2
extra_css: [style.css]
hooks: [tools/hooks.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [tools/grouped_names.py]
            members: false
            heading_level: 3
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Guides:
      - guides/sections.md
      - guides/rounds.md
      - guides/timelapse.md
      - guides/3d.md
      - guides/registration.md
      - guides/own-tracker.md
      - guides/unlinked.md
  - Reference:
      - reference/install.md
      - reference/commands.md
      - reference/python.md
      - reference/engine.md
      - reference/inputs.md
      - reference/outputs.md
      - reference/exports.md
      - reference/review.md
      - reference/large-data.md
      - reference/limits.md
      - reference/simulators.md
  - Methods:
      - methods/engine.md
      - methods/sections.md
      - methods/timelapse.md
      - methods/appearance.md
      - methods/registration.md
      - methods/volumes.md
  - Figures:
      - figures/index.md
      - figures/data.md
      - figures/sections.md
      - figures/timelapse.md
      - figures/images.md
      - figures/registration.md
      - figures/volumes.md
      - figures/hosts.md
      - figures/speed.md
  - Project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - code-map.md
