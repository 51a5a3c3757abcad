import uuid

import emulators
import pytest


@pytest.fixture(scope="module", params=["s3", "gs"])
def service(request):
    with emulators.emulator(request.param) as proxy:
        yield proxy


@pytest.fixture
def url(service, monkeypatch):
    service.reset()
    for name, value in emulators.settings(service.scheme, service.server_port).items():
        monkeypatch.setenv(name, value)
    return f"{service.scheme}://{emulators.BUCKET}/{uuid.uuid4().hex}"
