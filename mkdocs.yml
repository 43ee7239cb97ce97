# Read by Zensical, once docs/site_pages.py has gathered the pages: `make docs` does both.
site_name: widthwise
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false # so that the pages also open from disk
validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["docs/site_pages.py:Literally"]
            # A line such as "mean, variance: ..." describes several names at once.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters:
              - "!^_"
              - "^__call__$"
              # These are for the package's own use.
              - "!^(on_the_way|wiring|left_open|phi|model|panels|plus|largest)$"
              - "!^(room|pair_work|probed|first_weights|judged|grow|state_error|error_with)$"
            heading_level: 3
            inherited_members: true
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Home: index.md
  - tutorial.md
  - How to:
      - own-model.md
      - networks.md
      - estimators.md
      - command.md
      - posterior.md
      - training.md
      - simulators.md
      - advice.md
      - neural-tangents.md
  - Trust:
      - methods.md
      - limits.md
      - validation.md
      - benchmarks.md
  - Theory:
      - derivations.md
      - shaped.md
      - couplings.md
      - papers.md
  - Reference:
      - api.md
      - glossary.md
      - architecture.md
      - changelog.md
