"""The napari plugin. napari finds its reader and its widget through napari.yaml."""
