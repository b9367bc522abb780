"""Ops with regions or effects. A case cannot show what they do, so each has a test of its own."""

CASES = []

ELSEWHERE = {
    "placeholder": "python/test_state.py::test_identity_is_free",
    "overridable": "python/test_tensorflow_flow.py::test_default_may_be_fed_with_another_shape",
    "literal": "python/test_state.py::test_graph_keeps_its_own_copy",
    "stored": "python/test_state.py::test_constant_can_be_differentiated_against",
    "read_variable": "python/test_state.py::test_control_dependencies_order_reads",
    "assign": "python/test_state.py::test_gradient_of_assign",
    "no_op": "python/test_state.py::test_no_op_joins_effects",
    "check": "python/test_control_flow.py::test_failed_run_names_its_node_and_changes_nothing",
    "failure": "python/test_state.py::test_variables_become_constants",
    "once_ranked": "python/test_unknown_ranks.py::test_onnx_node",
    "unsupported": "python/test_state.py::test_unsupported_op_fails_only_when_needed",
    "onnx_node": "ops/test_exporters.py::test_case_round_trips",
    "gradient": "ops/test_registry.py::test_gradients",
    "watch": "python/test_state.py::test_constant_can_be_differentiated_against",
    "mapped": "ops/test_registry.py::test_batching",
    "custom_gradient": "python/test_derivatives.py::test_custom_gradient",
    "update_parameters": "python/test_optim.py::test_trajectory",
    "gradient_norm": "python/test_optim.py::test_trajectory",
    "custom": "python/test_derivatives.py::test_custom_op",
    "if": "python/test_random_programs.py::test_random_program",
    "while": "python/test_random_programs.py::test_random_program",
    "parameter": "python/test_random_programs.py::test_random_program",
}
