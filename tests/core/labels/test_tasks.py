import ast
from pathlib import Path

import maskwright
from maskwright.core.labels.tasks import TASKS, background_of


def names_a_task(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return any(map(names_a_task, node.elts))
    return isinstance(node, ast.Constant) and node.value in TASKS


def test_no_code_asks_which_task_it_is():
    """What differs between tasks is in their record: core/labels/tasks.py and inference/tasks/."""
    asking = []
    for file in Path(maskwright.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Compare | ast.MatchValue):
                parts, text = list(ast.iter_child_nodes(node)), ast.unparse(node)
                # "boxes" and "masks" are also the names of folders and fields.
                if any(map(names_a_task, parts)) and ("task" in text or "label_maps" in text):
                    asking.append(f"{file.name}:{node.lineno}")
    assert not asking


def test_the_background_is_the_class_of_that_name_or_else_the_first():
    assert [background_of(names) for names in (["a", "_Background_"], ["a", "b"])] == [1, 0]
