"""Ops with regions or effects. A case cannot show what they do, so each has a test of its own."""

CASES = []

ELSEWHERE = {
    "placeholder": "graph/test_state.py::test_identity_is_free",
    "overridable": (
        "formats/tensorflow/test_tensorflow_flow.py::test_default_may_be_fed_with_another_shape"
    ),
    "literal": "graph/test_state.py::test_graph_keeps_its_own_copy",
    "stored": "graph/test_state.py::test_constant_can_be_differentiated_against",
    "read_variable": "graph/test_state.py::test_control_dependencies_order_reads",
    "assign": "graph/test_state.py::test_gradient_of_assign",
    "no_op": "graph/test_state.py::test_no_op_joins_effects",
    "check": "graph/test_control_flow.py::test_failed_run_names_its_node_and_changes_nothing",
    "failure": "graph/test_state.py::test_variables_become_constants",
    "once_ranked": "ops/test_unknown_ranks.py::test_onnx_node",
    "unsupported": "graph/test_state.py::test_unsupported_op_fails_only_when_needed",
    "onnx_node": "ops/test_exporters.py::test_case_round_trips",
    "gradient": "ops/test_registry.py::test_gradients",
    "watch": "graph/test_state.py::test_constant_can_be_differentiated_against",
    "mapped": "ops/test_registry.py::test_batching",
    "custom_gradient": "autodiff/test_derivatives.py::test_custom_gradient",
    "update_parameters": "train/test_optim.py::test_trajectory",
    "squared_norm": "train/test_optim.py::test_trajectory",
    "custom": "autodiff/test_derivatives.py::test_custom_op",
    "if": "autodiff/test_random_programs.py::test_random_program",
    "while": "autodiff/test_random_programs.py::test_random_program",
    "parameter": "autodiff/test_random_programs.py::test_random_program",
}
