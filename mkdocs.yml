site_name: qswm_hybrid
site_description: World models whose latent state is a quantum state, with classical controls
use_directory_urls: false  # so that site/index.html opens without a server
exclude_docs: "*.py*"

theme:
  name: material
  font: false  # the pages fetch nothing from the network
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Home: index.md
  - Start:
      - getting-started.md
      - start-circuit.md
      - start-device.md
      - start-system.md
  - Concepts:
      - concepts.md
      - glossary.md
      - backends.md
      - statistics.md
      - limits.md
  - Build models:
      - data.md
      - training.md
      - forecasting.md
      - memory.md
      - lattices.md
      - spin-chains.md
      - planning.md
      - control.md
      - own-parts.md
  - Study models:
      - experiments.md
      - suite.md
      - diagnostics.md
      - circuits.md
      - hardware.md
  - Characterise a device:
      - counts.md
      - records.md
      - driven.md
  - Results:
      - accuracy.md
      - physics.md
      - speed.md
  - Reference:
      - reference/models.md
      - reference/data.md
      - reference/comparisons.md
      - reference/planning.md
      - reference/circuits.md
      - reference/processors.md
      - reference/diagnostics.md
      - reference/backends.md
      - command-line.md
      - saved-models.md
      - architecture.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/fence_examples.py]
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
