import ast

from bench import pages


def test_every_table_in_the_docs_has_a_function_and_rows():
    for name in pages.tables():
        module, function = name.split(".")
        source = ast.parse((pages.ROOT / f"bench/{module}.py").read_text())
        assert function in [node.name for node in source.body if isinstance(node, ast.FunctionDef)], name
        assert pages.read(name), name


def test_the_readme_repeats_the_docs():
    assert pages.measure("headline.figures") in (pages.ROOT / "README.md").read_text()


def test_writing_a_table_changes_nothing_else(tmp_path):
    page = "| a |\n\n<!-- bench: one.x -->\n{}\nText\n\n<!-- bench: one.y -->\n| old |\n"
    (tmp_path / "README.md").write_text(page.format("| old |\n| --- |\n"))
    pages.write("one.x", pages.markdown_table([{"n": 1200, "s": 0.012345}, {"n": "none"}]), tmp_path)
    table = "| n | s |\n| --- | --- |\n| 1,200 | 0.0123 |\n| none |  |\n"
    assert (tmp_path / "README.md").read_text() == page.format(table)
    assert pages.read("one.x", tmp_path)["1,200"]["s"] == "0.0123"
