site_name: retilt
strict: true
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
validation:
  anchors: warn
nav:
  - Which call do I need?: index.md
  - Guides:
      - guides/physics.md
      - guides/surveys.md
      - guides/effects.md
      - guides/shift.md
      - guides/densities.md
      - guides/deep.md
      - guides/selection.md
      - guides/inference.md
      - guides/recalibration.md
      - guides/simulators.md
      - guides/species.md
      - guides/large.md
  - Look up:
      - diagnostics.md
      - files.md
      - reference.md
      - theory.md
      - losses.md
      - benchmarks.md
      - architecture.md
