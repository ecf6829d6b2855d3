"""A cell's shape and texture, one file a family. `table.describe` gathers them."""
