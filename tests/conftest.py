import os

# Set before any library is imported. No test may look for a cloud's metadata service or report usage.
for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "RAY_", "CKPT_CONVERT_"))]:
    del os.environ[name]
os.environ.update(
    JAX_PLATFORMS="cpu",
    KERAS_BACKEND="jax",
    XLA_FLAGS="--xla_force_host_platform_device_count=8",
    TRANSFORMERS_VERBOSITY="error",
    HF_HUB_DISABLE_PROGRESS_BARS="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    NO_GCE_CHECK="true",
    GCE_METADATA_HOST="127.0.0.1:1",
    GCE_METADATA_IP="127.0.0.1:1",
    GCE_METADATA_ROOT="127.0.0.1:1",
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    RAY_USAGE_STATS_ENABLED="0",
    # Keeps the tests' own clusters on loopback. test_cluster.py checks that the product needs no such help.
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
)

import pytest  # noqa: E402

pytest.register_assert_rewrite("support")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
