name: cellweave
display_name: Cellweave
contributions:
  commands:
    - id: cellweave.read
      title: Open a Cellweave result
      python_name: cellweave.napari.reader:get_reader
    - id: cellweave.widget
      title: Link and review cells
      python_name: cellweave.napari.widget:LinkWidget
  readers:
    - command: cellweave.read
      filename_patterns: ["*run.json"]
      accepts_directories: true
  widgets:
    - command: cellweave.widget
      display_name: Link and review
