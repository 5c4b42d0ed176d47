import os

import pytest

from tests.support.provider_mocks import MOCKS


@pytest.fixture(autouse=True)
def no_real_accounts(monkeypatch):
    """boto3 would read the developer's files, and ask the machine's metadata service."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "ANTHROPIC_", "GOOGLE_", "GEMINI_", "OPENAI_", "AZURE_")):
            monkeypatch.delenv(name)
    for name, value in {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(params=MOCKS)
def provider(request):
    mock = MOCKS[request.param]()
    yield mock
    mock.close()
    assert not mock.violations
