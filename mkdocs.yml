site_name: retape
site_description: Record an AI agent, replay it offline and exactly, and find where two runs part.
use_directory_urls: false

# The site loads nothing from another host.
theme:
  name: readthedocs
  highlightjs: false
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - tutorial.md
  - Guides:
      - replaying.md
      - debugging.md
      - pytest.md
      - production.md
      - exploring.md
      - batch.md
      - what-if.md
      - viewer.md
      - frameworks.md
      - proxy.md
      - importing.md
      - drift.md
      - workflows.md
      - secrets.md
      - stores.md
  - Reference:
      - capture.md
      - api.md
      - format.md
      - performance.md
      - architecture.md
