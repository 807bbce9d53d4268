# `make docs` builds the manual into build/site. The pages also read as they are on a code host.
site_name: rfsweep
site_dir: build/site
use_directory_urls: false  # So that the links work in pages that are opened as files.
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: /source/

# docs/hooks.py lists the experiments, and adds any page that is not named here to the guides.
nav:
  - Home: index.md
  - Tutorial: first-steps.md
  - How-to guides:
      - Common jobs: recipes.md
      - sweeps.md
      - running.md
      - results.md
      - models.md
      - features.md
      - choosing.md
      - brain.md
      - own-experiments.md
      - plug-ins.md
      - clusters.md
  - Explanations:
      - statistics.md
      - papers.md
      - identification.md
      - learned-banks.md
      - hmax-family.md
      - speed.md
      - architecture.md
  - Reference:
      - commands.md
      - python.md
      - Experiments: []
      - Model parameters: model-parameters.md
      - images.md
      - data-files.md
      - store.md
      - glossary.md
      - changelog.md

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

theme:
  name: material
  font: false  # The default fonts come from another host.
  features: [content.code.copy, navigation.sections, navigation.footer]

extra_css: [site.css]

markdown_extensions:
  - attr_list
  - mkdocs-click
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            extensions: [griffe_sphinx]  # Shows the `#:` comments of fields.
            filters: ["!^_", "!^model_config$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
