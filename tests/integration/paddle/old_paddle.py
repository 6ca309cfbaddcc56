"""A smoke set for the oldest Paddle that is supported. run.sh puts that on the path."""

# ruff: noqa: F401
import paddle
from frameworks.test_paddle import (
    test_a_loaded_op_in_every_mode,
    test_a_write_to_a_view_reaches_its_tensor,
    test_errors_name_their_cause,
    test_every_kind_of_attribute,
    test_gradients_match_finite_differences,
    test_optional_tensors_of_any_shape,
    test_sot_keeps_an_op_in_its_graph_as_sizes_and_attributes_vary,
)
from frameworks.test_paddle_optimize import test_a_fused_sequential_can_be_called_in_parts_hooked_and_edited
from frameworks.test_paddle_random_writes import ops, test_graphs_agree_with_dygraph
from frameworks.test_paddle_save import (
    test_a_moved_model_matches_paddles_layers_in_the_default_predictor,
    test_a_saved_model_can_be_trained_and_saved_again,
    test_the_inference_decorator,
)
from frameworks.test_paddle_writes import saved, test_a_buffer_under_to_static, test_a_saved_model_remembers_its_buffers


def test_this_paddle_is_not_the_newest():
    assert paddle.__version__ < "3.3"
