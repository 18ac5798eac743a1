site_name: qref
docs_dir: spec # The hook adds README.md, docs/ and the files that they link to.
site_dir: build/site
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, docs]
use_directory_urls: false # so that the site also opens from a folder
extra_css: [docs/site.css]

theme:
  name: material
  font: false
  features: [navigation.indexes, navigation.prune, navigation.footer, content.code.copy]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as GitHub

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
