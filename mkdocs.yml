# `make docs` builds this into build/site, and fails on any warning.
site_name: Tilewright
site_description: Batched linear algebra and quantized language models on tensor cores
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - install.md
  - Tutorials:
      - tutorials/linear-algebra.md
      - tutorials/quantized-model.md
  - Guides:
      - pytorch.md
      - jax.md
      - linear-algebra.md
      - models.md
      - quantizing.md
      - serving.md
      - scheduler.md
      - transformers.md
      - ops.md
      - arrays.md
      - c-api.md
  - Python reference:
      - tw: reference/tilewright.md
      - tw.ops: reference/ops.md
      - tw.linalg: reference/linalg.md
      - tw.llm: reference/llm.md
      - tw.scheduler: reference/scheduler.md
      - tilewright.torch: reference/torch.md
      - tilewright.jax: reference/jax.md
      - tilewright.serve: reference/serve.md
  - Look-up:
      - command-line.md
      - formats.md
      - accuracy.md
      - hardware.md
      - limits.md
      - performance.md
      - benchmarking.md
  - Internals:
      - architecture.md
      - internals/gemm.md
      - internals/linalg.md
      - internals/formats.md
      - internals/grouped.md
      - internals/attention.md
      - internals/engine.md
      - internals/blackwell.md
      - internals/extending.md
      - internals/testing.md
      - internals/benchmarks.md

theme:
  name: material
  font: false
  features: [navigation.footer, content.code.copy]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            extensions: [tools/docs_extension.py]
            filters: ["!^_", "^__call__$", "^__getitem__$"]
            group_by_category: false
            members_order: __all__
            docstring_section_style: list
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_overloads: false
            show_root_toc_entry: false
            show_signature_annotations: true
            show_source: false
            line_length: 88

watch: [python]
