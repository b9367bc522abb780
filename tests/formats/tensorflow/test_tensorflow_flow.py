"""Switch and Merge graphs that are written by hand, in ways that TensorFlow allows or does not."""

import numpy as np
import pytest
from tensorflow_graphs import constant, load, node, placeholder, run

import pullback


def enter(name, source, frame="f", invariant=False):
    return node(name, "Enter", source, frame_name=frame, is_constant=invariant)


def variable(name, first, following, frame="f", condition="go", flipped=False):
    """A loop variable: `name` in the condition, `name_s:1` in the body, `name_out` afterwards."""
    inputs = [f"{name}_in", f"{name}_next"]
    return "".join(
        [
            enter(f"{name}_in", first, frame),
            node(name, "Merge", " ".join(inputs[::-1] if flipped else inputs)),
            node(f"{name}_s", "Switch", f"{name} {condition}"),
            node(f"{name}_next", "NextIteration", following),
            node(f"{name}_out", "Exit", f"{name}_s"),
        ]
    )


def counter(prefix="", frame="f", first="zero", limit="n"):
    """Counts `i` up to the limit. `pivot` is alive in the body only."""
    names = ["i", "go", "pivot", "one", "limit", "less", "more"]
    i, go, pivot, one, n, less, more = (prefix + name for name in names)
    return "".join(
        [
            variable(i, first, more, frame, go),
            enter(n, limit, frame, invariant=True),
            node(less, "Less", f"{i} {n}"),
            node(go, "LoopCond", less),
            node(pivot, "Identity", f"{i}_s:1"),
            constant(one, 1, f"^{pivot}"),
            node(more, "Add", f"{pivot} {one}"),
        ]
    )


START = placeholder("x") + placeholder("n", np.int32, ()) + constant("zero", 0)
LOOP = START + counter()
DOUBLING = constant("two", 2.0, "^pivot") + node("twice", "Mul", "v_s:1 two")
X = np.float32(3)


def value_and_gradient(graph, name, **feeds):
    graph.set_name(pullback.grad(graph[name], [graph["x"]])[0], "gradient")
    return run(graph, f"{name} gradient", **feeds)


@pytest.mark.parametrize("flipped", [False, True])
@pytest.mark.parametrize("n", [0, 1, 3])
def test_merge_inputs_in_either_order_and_any_number_of_steps(tmp_path, flipped, n):
    graph = load(tmp_path, LOOP, DOUBLING, variable("v", "x", "twice", flipped=flipped))
    assert value_and_gradient(graph, "v_out", x=X, n=n) == [3 * 2**n, 2**n]


def test_order_of_the_file_does_not_matter(tmp_path):
    nodes = (LOOP + DOUBLING + variable("v", "x", "twice")).splitlines(keepends=True)
    for seed in range(5):
        graph = load(tmp_path, *np.random.default_rng(seed).permutation(nodes))
        assert run(graph, "v_out", x=X, n=2) == [12]


def test_one_enter_feeds_two_merges_and_one_has_no_exit(tmp_path):
    graph = load(
        tmp_path,
        LOOP,
        variable("a", "x", "b_s:1"),
        node("b", "Merge", "a_in b_next"),
        node("b_s", "Switch", "b go"),
        node("sum", "Add", "a_s:1 b_s:1"),
        node("b_next", "NextIteration", "sum"),
    )
    assert value_and_gradient(graph, "a_out", x=X, n=5) == [3 * 8, 8]


def test_identities_around_every_node(tmp_path):
    copies = {"e": "v_in", "m": "v", "g": "go", "b": "v_s:1", "r": "v_next", "o": "v_s"}
    graph = load(
        tmp_path,
        LOOP,
        *(node(name, "Identity", source) for name, source in copies.items()),
        enter("v_in", "x"),
        node("v", "Merge", "e r"),
        node("v_s", "Switch", "m g"),
        node("squared", "Square", "b"),
        node("v_next", "NextIteration", "squared"),
        node("y", "Exit", "o"),
    )
    assert value_and_gradient(graph, "y", x=X, n=2) == [81, 108]


def test_second_output_of_a_loop_merge(tmp_path):
    graph = load(tmp_path, LOOP, variable("k", "zero", "sum"), node("sum", "Add", "k_s:1 i:1"))
    assert run(graph, "k_out", n=4) == [3]


def test_carried_shape_changes(tmp_path):
    graph = load(
        tmp_path,
        LOOP.replace(placeholder("x"), placeholder("x", shape=(1,))),
        constant("axis", 0, "^pivot"),
        node("joined", "ConcatV2", "v_s:1 v_s:1 axis"),
        variable("v", "x", "joined"),
    )
    assert value_and_gradient(graph, "v_out", x=[X], n=2) == [[3, 3, 3, 3], [4]]


STATE = "".join(
    [
        node("total", "Variable", dtype=np.int32, shape=()),
        node("init", "Assign", "total zero"),
    ]
)
STATE_IN_LOOP = STATE + node("total_in", "RefEnter", "total", frame_name="f", is_constant=True)


def test_body_uses_a_value_of_the_condition_which_runs_once_a_step(tmp_path):
    graph = load(
        tmp_path,
        LOOP.replace(node("less", "Less", "i limit"), node("less", "Less", "i limit ^tick")),
        STATE_IN_LOOP,
        constant("step", 1, "^i"),
        node("tick", "AssignAdd", "total_in step"),
        node("seen", "Identity", "tick"),
        variable("k", "zero", "sum"),
        node("sum", "Add", "k_s:1 seen"),
    )
    run(graph, "init")
    assert run(graph, "k_out", n=3) == [1 + 2 + 3]
    assert run(graph, "total") == [4]


def test_write_that_hangs_on_a_control_edge_and_one_that_hangs_on_nothing(tmp_path):
    graph = load(
        tmp_path,
        LOOP.replace(node("more", "Add", "pivot one"), node("more", "Add", "pivot one ^add")),
        STATE_IN_LOOP,
        node("add", "AssignAdd", "total_in pivot"),
        node("never", "AssignAdd", "total_in one"),
    )
    run(graph, "init")
    assert run(graph, "i_out", n=4) == [4]
    assert run(graph, "total") == [0 + 1 + 2 + 3]


def test_failed_assert_names_its_node_and_undoes_the_writes(tmp_path):
    graph = load(
        tmp_path,
        LOOP.replace(node("more", "Add", "pivot one"), node("more", "Add", "pivot one ^check")),
        STATE_IN_LOOP,
        node("add", "AssignAdd", "total_in one"),
        node("small", "LessEqual", "add one"),
        node("check", "Assert", "small"),
    )
    run(graph, "init")
    with pytest.raises(pullback.Error, match='node "check" .Assert.: assertion failed'):
        run(graph, "i_out", n=4)
    assert run(graph, "total") == [0]


def test_nested_frames_with_one_name(tmp_path):
    graph = load(
        tmp_path,
        LOOP,
        constant("inner_zero", 0, "^pivot"),
        counter("j", first="inner_zero", limit="pivot"),
        constant("two", 2.0, "^jpivot"),
        node("twice", "Mul", "w_s:1 two"),
        variable("w", "v_s:1", "twice", condition="jgo"),
        variable("v", "x", "w_out"),
    )
    assert value_and_gradient(graph, "v_out", x=X, n=4) == [3 * 2**6, 2**6]


BRANCH = "".join(
    [
        placeholder("x"),
        placeholder("p", bool, ()),
        constant("zero", 0),
        node("s", "Switch", "x p"),
        node("yes", "Identity", "s:1"),
        node("no", "Identity", "s"),
    ]
)


@pytest.mark.parametrize("inputs, taken", [("root seven", [0, 1]), ("seven root", [1, 0])])
def test_constant_in_an_arm_and_the_second_output(tmp_path, inputs, taken):
    arms = node("root", "Sqrt", "yes"), constant("seven", 7.0, "^no")
    graph = load(tmp_path, BRANCH, *arms, node("y", "Merge", inputs))
    assert run(graph, "y y:1", x=np.float32(4), p=True) == [2, taken[0]]
    assert run(graph, "y y:1", x=np.float32(4), p=False) == [7, taken[1]]
    assert value_and_gradient(graph, "y", x=np.float32(-1), p=False) == [7, 0]


def test_second_branch_on_one_predicate_needs_the_first(tmp_path):
    graph = load(
        tmp_path,
        BRANCH,
        node("squared", "Square", "yes"),
        node("first", "Merge", "no squared"),
        node("t", "Switch", "first p"),
        node("product", "Mul", "t:1 squared"),
        node("y", "Merge", "t product"),
    )
    assert value_and_gradient(graph, "y", x=X, p=True) == [81, 108]
    assert run(graph, "y", x=X, p=False) == [3]


def test_merges_run_a_shared_write_once_and_another_branch_not_at_all(tmp_path):
    graph = load(
        tmp_path,
        BRANCH,
        STATE,
        node("ref", "RefSwitch", "total p"),
        constant("one", 1, "^yes"),
        node("add", "AssignAdd", "ref:1 one"),
        constant("other", 0, "^no"),
        node("a", "Merge", "other add"),
        node("b", "Merge", "add other"),
        node("apart", "Merge", "s s:1"),
    )
    run(graph, "init")
    assert run(graph, "apart", x=X, p=True) == [3]
    assert run(graph, "a b", x=X, p=True) == [1, 1]
    assert run(graph, "a", x=X, p=False) == [0]
    assert run(graph, "total") == [1]


def test_nested_branches_and_a_loop_in_an_arm(tmp_path):
    graph = load(
        tmp_path,
        BRANCH,
        placeholder("q", bool, ()),
        node("q_s", "Switch", "q p"),
        node("t", "Switch", "yes q_s:1"),
        constant("n", 2),
        counter(),
        DOUBLING,
        variable("v", "t:1", "twice"),
        node("negated", "Neg", "t"),
        node("inner", "Merge", "v_out negated"),
        node("y", "Merge", "inner no"),
    )
    assert run(graph, "y", x=X, p=True, q=False) == [-3]
    assert run(graph, "y", x=X, p=False, q=True) == [3]
    assert value_and_gradient(graph, "y", x=X, p=True, q=True) == [12, 4]


def test_arm_that_cannot_work_fails_only_if_it_runs(tmp_path):
    graph = load(
        tmp_path,
        BRANCH,
        constant("three", [1.0, 2.0, 3.0], "^yes"),
        constant("shape", [2], "^yes"),
        node("bad", "Reshape", "three shape"),
        node("y", "Merge", "no bad"),
    )
    assert run(graph, "y", x=X, p=False) == [3]
    with pytest.raises(pullback.Error, match='node "bad" .Reshape.: cannot reshape'):
        run(graph, "y", x=X, p=True)


def test_op_that_we_lack_in_a_loop_fails_only_the_runs_that_need_the_loop(tmp_path):
    graph = load(tmp_path, LOOP, variable("v", "x", "odd"), node("odd", "Mystery", "v_s:1"))
    assert run(graph, "x", x=X) == [3]
    with pytest.raises(pullback.Error, match="Mystery"):
        run(graph, "v_out", x=X, n=2)


ARRAY = START + node("array", "TensorArrayV3", "n", dtype=np.float32)
WRITTEN = ARRAY + node("written", "TensorArrayWriteV3", "array zero x array:1")
# Nodes that end in "y", and what the error says.
BAD_ARRAYS = [
    (WRITTEN + node("y", "TensorArrayWriteV3", "array zero x written"), "written"),
    (WRITTEN + node("y", "TensorArrayReadV3", "array n written"), "2"),
    (ARRAY + node("y", "TensorArrayWriteV3", "array n x array:1"), "2"),
    (ARRAY + constant("m", -1) + node("y", "TensorArrayWriteV3", "array m x array:1"), "-1"),
    (ARRAY + node("y", "TensorArrayWriteV3", "array zero n array:1"), "cannot write i32"),
    (
        START
        + node("array", "TensorArrayV3", "n", dtype=np.float32, element_shape=(5,))
        + node("y", "TensorArrayWriteV3", "array zero x array:1"),
        r"\[5\]",
    ),
]


@pytest.mark.parametrize("nodes, message", BAD_ARRAYS, ids=range(len(BAD_ARRAYS)))
def test_misused_tensor_array(tmp_path, nodes, message):
    with pytest.raises(pullback.Error, match=f'node "y" .*{message}'):
        pullback.Session(load(tmp_path, nodes)).run({"x": X, "n": 2}, ["y"])


def test_each_run_starts_with_an_empty_stack(tmp_path):
    graph = load(
        tmp_path,
        START,
        node("stack", "Stack", elem_type=np.float32),
        node("pushed", "StackPush", "stack x"),
        node("popped", "StackPop", "stack", elem_type=np.float32),
    )
    assert value_and_gradient(graph, "pushed", x=X) == [3, 1]
    with pytest.raises(pullback.Error, match='"popped".*the stack is empty'):
        run(graph, "popped", x=X)


def without(text, name):
    return "".join(line for line in text.splitlines(True) if f'name: "{name}" op' not in line)


def changed(name, op, inputs, **attributes):
    return without(LOOP, name) + node(name, op, inputs, **attributes)


# A graph, the node that the error names, and its cause.
MALFORMED = [
    (changed("more", "Add", "pivot zero"), "more", 'inputs from frame "f" and from the top level'),
    (changed("go", "Identity", "less"), "i_out", "has no LoopCond"),
    (LOOP + node("again", "LoopCond", "less"), "again", "second LoopCond"),
    (changed("i_out", "Exit", "i_s:1"), "i_out", "does not read output 0"),
    (changed("i_out", "Exit", "i"), "i_out", "does not read output 0"),
    (changed("i_next", "NextIteration", "i_s"), "i_next", "when the loop has ended"),
    (changed("i", "Merge", "i_next i_next"), "i", "one first value and one NextIteration"),
    (changed("i", "Merge", "i_in more"), "", "depends on itself"),
    (changed("less", "Less", "pivot limit"), "", "depends on itself"),
    (changed("limit", "Enter", "n", frame_name="f"), "less", "Enter that is not constant"),
    (changed("limit", "Enter", "n"), "limit", "names no frame"),
    (changed("limit", "Enter", "i_out", frame_name="f", is_constant=True), "", "depends on itself"),
    (changed("i_s", "Switch", "i"), "i_s", "1 inputs, not 2"),
    (changed("go", "LoopCond", "i"), "i_out", "must be one bool"),
    (changed("more", "Cast", "pivot", DstT=np.float32), "less", "share a dtype"),
    (LOOP + node("y", "Neg", "i_next"), "y", "only a Merge can read"),
    (START + node("y", "Exit", "x"), "y", "no Enter leads to it"),
    (START + node("y", "Merge", "x x"), "y", "two arms of one branch"),
    (BRANCH + node("y", "Merge", "yes yes"), "y", "two arms of one branch"),
    (BRANCH + node("y", "Merge", "yes x"), "y", "two arms of one branch"),
    (BRANCH + constant("k", 1, "^no") + node("y", "Merge", "yes k"), "y", "in one arm"),
    (START + node("y", "Neg", "y"), "y", "depends on itself"),
    (START + node("y", "Identity", "z") + node("z", "Identity", "y"), "", "depends on itself"),
    (START + node("y", "Neg", "nowhere"), "y", 'no node "nowhere"'),
    (START + node("y", "Neg", "x:1"), "y", "output 1 of a node with 1"),
    (START + node("x", "Neg", "n"), "x", "the same name"),
]


@pytest.mark.parametrize("nodes, name, cause", MALFORMED, ids=range(len(MALFORMED)))
def test_malformed_graph(tmp_path, nodes, name, cause):
    with pytest.raises(pullback.Error, match=f'graph.pbtxt: node "{name}.*({cause})'):
        load(tmp_path, nodes)


def branches_within_arms(depth):
    for k in range(1, depth + 1):
        yield placeholder(f"p{k}", bool, ())
        yield node(f"s{k}", "Switch", f"{f's{k - 1}:1' if k > 1 else 'x'} p{k}")
    yield node("y", "Identity", f"s{depth}:1")


def loops_within_conditions(depth):
    for k in range(1, depth + 1):
        first = f"i{k - 1}" if k > 1 else "n"
        yield variable(f"i{k}", first, f"i{k}_s:1", condition=f"go{k}")
        yield node(f"less{k}", "Less", f"i{k} {f'i{k + 1}_out' if k < depth else f'i{k}'}")
        yield node(f"go{k}", "LoopCond", f"less{k}")


@pytest.mark.parametrize("nested", [branches_within_arms, loops_within_conditions])
def test_nesting_is_limited(tmp_path, nested):
    assert "x" in load(tmp_path, START, *nested(5))
    with pytest.raises(pullback.Error, match='graph.pbtxt: node ".*needs 65 levels of loops'):
        load(tmp_path, START, *nested(5000))


def function(name, arguments, result, *nodes):
    inputs = "".join(f'input_arg {{ name: "{argument}" }} ' for argument in arguments.split())
    results = list(enumerate(result.split()))
    outputs = "".join(f'output_arg {{ name: "r{i}" }} ' for i, _ in results)
    returned = "".join(f'ret {{ key: "r{i}" value: "{value}" }} ' for i, value in results)
    body = "".join(nodes).replace("node {", "node_def {")
    return f'function {{ signature {{ name: "{name}" {inputs}{outputs}}} {body} {returned}}}\n'


def calling(name, op, inputs, **functions):
    text = node(name, op, inputs, **functions)
    for function_name in functions.values():
        text = text.replace(f's: "{function_name}"', f'func {{ name: "{function_name}" }}')
    return text


LIBRARY = "library {{ {} }}\n".format(
    function("square", "a", "b:y:0", node("b", "Square", "a"))
    + function("same", "a", "a")
    + function("small", "a", "b:z:0", constant("c", 50.0), node("b", "Less", "a c:output:0"))
    + function("endless", "a", "b:r0:0", node("b", "endless", "a"))
)


@pytest.mark.parametrize(
    "call, expected",
    [
        (calling("y", "If", "n x", then_branch="square", else_branch="same"), [9, 6]),
        (calling("y", "If", "zero x", then_branch="square", else_branch="same"), [3, 1]),
        (calling("y", "While", "x", cond="small", body="square"), [81, 108]),
        (node("y", "square", "x"), [9, 6]),
    ],
    ids=range(4),
)
def test_functions(tmp_path, call, expected):
    assert value_and_gradient(load(tmp_path, START, call, LIBRARY), "y", x=X, n=5) == expected


def test_recursion_is_refused(tmp_path):
    graph = load(tmp_path, START, node("y", "endless", "x"), LIBRARY)
    with pytest.raises(pullback.Error, match="recursive functions"):
        run(graph, "y", x=X)


def test_arm_that_cannot_be_called_names_its_node(tmp_path):
    library = f"library {{ {function('one', 'a', 'a')} {function('two', 'a b', 'a')} }}"
    choice = calling("y", "If", "n x", then_branch="one", else_branch="two")
    graph = load(tmp_path, START, choice, library)
    assert run(graph, "y", x=X, n=1) == [3]
    with pytest.raises(pullback.Error, match='node "y" .If.: function "two" takes 2 arguments'):
        run(graph, "y", x=X, n=0)


def test_function_with_a_type_parameter_fails_only_the_runs_that_need_it(tmp_path):
    generic = node("b", "Neg", "a", T="T").replace('s: "T"', 'placeholder: "T"')
    library = f"library {{ {function('f', 'a', 'b:y:0', generic)} }}"
    graph = load(tmp_path, START, node("y", "f", "x"), library)
    with pytest.raises(pullback.Error, match="parameters of a function"):
        run(graph, "y", x=X)


def test_restore_op_with_calls_that_multiply(tmp_path):
    names = [f"v{i}" for i in range(16)]
    rng = np.random.default_rng(0)

    def call(name, level):
        return calling(name, "PartitionedCall", " ".join(rng.permutation(names)), f=f"f{level}")

    functions = [
        function(f"f{k}", " ".join(names), "v0", *(call(f"c{i}", k + 1) for i in range(16)))
        for k in range(8)
    ]
    variables = [node(name, "VarHandleOp", dtype=np.float32, shape=()) for name in names]
    graph = f"{''.join(variables)} {call('restore', 0)} library {{ {''.join(functions)} }}"
    path = tmp_path / "model.meta"
    path.write_text(f'graph_def {{ {graph} }} saver_def {{ restore_op_name: "restore" }}')
    graph = pullback.load(path)
    assert [graph[name].shape for name in names] == [()] * len(names)


def test_calls_that_multiply_are_refused(tmp_path):
    twice = [
        function(
            f"f{i}", "a", "c:r0:0", node("b", f"f{i + 1}", "a"), node("c", f"f{i + 1}", "b:r0:0")
        )
        for i in range(40)
    ]
    library = f"library {{ {''.join(twice)} {function('f40', 'a', 'a')} }}"
    with pytest.raises(pullback.Error, match="nested too deeply to inline"):
        load(tmp_path, START, node("y", "f0", "x"), library)


def test_snapshot_of_a_reference_shows_the_write_that_it_waits_for(tmp_path):
    graph = load(
        tmp_path,
        START,
        STATE,
        node("read", "Identity", "total"),
        node("add", "AssignAdd", "total n"),
        node("y", "Identity", "read ^add"),
    )
    with pytest.raises(pullback.Error, match='"total".*"init"'):
        run(graph, "read")
    run(graph, "init")
    assert run(graph, "y", n=5) == [5]
    assert run(graph, "y", n=5) == [10]


def test_default_may_be_fed_with_another_shape(tmp_path):
    graph = load(
        tmp_path,
        constant("default", [1, 2]),
        node("x", "PlaceholderWithDefault", "default", dtype=np.int32, shape=(None,)),
        constant("value", 1.0),
        node("y", "Fill", "x value"),
    )
    assert graph.inputs == []
    assert run(graph, "y") == [[[1, 1]]]
    assert run(graph, "y", x=np.int32([3])) == [[1, 1, 1]]
