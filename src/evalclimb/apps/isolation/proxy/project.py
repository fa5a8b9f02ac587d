"""What a project's files say about how its programs reach their providers.

A program that is given a stand-in for its key, and then calls an address of its own, would be refused there. So signs
of that are looked for, and each only ever leaves a program more as it is outside evalclimb.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from evalclimb.apps.isolation.file_kinds import is_code
from evalclimb.apps.isolation.workspaces.snapshot import Snapshot
from evalclimb.core.eval import Eval

_DOTENV = (".env", ".env.local")
_SETTINGS = ("package.json", ".yaml", ".yml", ".toml")
_MOST_BYTES = 1 << 20
_OWN_ADDRESS = re.compile(rb"api\.openai\.com|/chat/completions|(base_?url|api_base)\W{0,2}\s*[=:]")
_IGNORES_THE_VARIABLE = re.compile(
    rb"azure(chat)?openai|openai\.(chat)?completion\.a?create|llama_index|go-openai|async.openai|ruby.openai"
)
_DEFAULT_ADDRESS = re.compile(rb"openai_base_url[^\n;]{0,12}?\s*[\"'`]https?://(?!api\.openai\.com)")
_WEBSOCKETS = re.compile(rb"\.(realtime|responses)\.connect\b|openai/(beta/)?realtime")
_BEDROCK_CLIENT = re.compile(rb"bedrock.?runtime|anthropicbedrock|chatbedrock|bedrockconverse|amazon-bedrock")
_OWN_AWS_ADDRESS = re.compile(rb"(endpoint_url|base_?url)\W{0,2}\s*[=:]|\.amazonaws\.com|\.api\.aws|bedrockmantle")
_OWN_RESOURCE = re.compile(rb"\b(resource|base_?url)\W{0,2}\s*[=:]")
_HTTP_2 = re.compile(rb"@aws-sdk/client-bedrock-runtime|@langchain/aws")
"""That client speaks only HTTP/2, and the proxy does not."""
_OTHER_AWS = re.compile(
    rb"\.(client|resource|create_client)\(\s*+(?!(service_name\s*=\s*)?[\"']bedrock-runtime[\"'])"
    rb"|s3a?://|s3fs|awswrangler|smart_open|pynamodb|aws4auth|awsv4|sagemaker|knowledgebase|aws_lambda|watchtower"
    rb"|aws-sdk|[\"'`]aws[\"' ]|^\s*aws ",
    re.MULTILINE,
)
_OTHER_SDK = re.compile(
    rb"(import|from|require\()\s*[\"']?(google\.gen\w*ai|google import genai|@google/gen|vertexai|mistralai|@mistralai"
    rb"|cohere|groq|together|litellm|langchain_(google|mistralai|cohere|groq)|@ai-sdk/(google|mistral|groq|azure|xai))"
)


@dataclass
class Project:
    """How one snapshot's programs reach their providers. All of its variants share it."""

    dotenv: dict[str, set[str]] = field(default_factory=dict[str, set[str]])
    """Each value that a `.env` file gives a variable."""
    direct: set[str] = field(default_factory=set[str])
    """The providers whose calls cannot go through the proxy."""
    needs_keys: set[str] = field(default_factory=set[str])
    """The providers whose key some code may send to an address of its own, so that it gets the real one."""
    stand_ins: set[str] = field(default_factory=set[str])
    """The providers for whose key a program has been given a stand-in."""
    on_bedrock: bool = False
    other_aws: bool = False
    """Some code may use an AWS service other than Bedrock's models."""
    default_address: bool = False
    """Some code has an address other than OpenAI's for when OPENAI_BASE_URL is not set."""
    calls_elsewhere: bool = False
    """Some code can call a model where the proxy would not see it."""

    def only_models(self, provider: str) -> bool:
        """Whether the provider's credentials are there for its models alone. Those of AWS open all its services."""
        return provider != "bedrock" or (self.on_bedrock and not self.other_aws)

    def values(self, name: str, env: Mapping[str, str]) -> Collection[str]:
        """What a program may take a variable to be. The environment comes first, as it does for dotenv libraries."""
        return [env[name]] if env.get(name) else self.dotenv.get(name, ())


_projects = WeakKeyDictionary[Snapshot, Project]()


def project_of(eval: Eval, snapshot: Snapshot) -> Project:
    if snapshot not in _projects:
        project = _projects[snapshot] = Project(_dotenv(snapshot), set(eval.settings.app.direct))
        project.on_bedrock = "'bedrock:" in repr(eval.settings)  # The model of one of the eval's own roles.
        for text in _texts(snapshot):
            _read_signs(project, text)
        project.calls_elsewhere |= bool(project.needs_keys or project.direct)
    return _projects[snapshot]


def _dotenv(snapshot: Snapshot) -> dict[str, set[str]]:
    layout, found = snapshot.layout, dict[str, set[str]]()
    paths = {snapshot.root / name for name in (*layout.copied, *layout.data) if name.endswith(_DOTENV)}
    paths |= {folder / name for folder in (snapshot.home, *snapshot.home.parents) for name in _DOTENV}
    for path in filter(os.path.isfile, paths):
        from dotenv import dotenv_values

        with suppress(OSError, ValueError):
            for name, value in dotenv_values(path).items():
                found.setdefault(name, set()).update([value] if value else [])
    return found


def _texts(snapshot: Snapshot) -> Iterable[bytes]:
    for path in snapshot.sources:
        if is_code(path) or path.endswith(_SETTINGS):
            with suppress(OSError), snapshot.source(Path(path)).open("rb") as file:
                yield file.read(_MOST_BYTES).lower()


def _read_signs(project: Project, text: bytes) -> None:
    if b"openai" in text:
        if (b"openai_base_url" not in text and _OWN_ADDRESS.search(text)) or _IGNORES_THE_VARIABLE.search(text):
            project.needs_keys.add("openai")
        project.default_address |= bool(_DEFAULT_ADDRESS.search(text))
        project.direct.update(["openai"] if _WEBSOCKETS.search(text) else [])
    if b"bedrock" in text:
        project.on_bedrock |= bool(_BEDROCK_CLIENT.search(text))
        project.needs_keys.update(["bedrock"] if _OWN_AWS_ADDRESS.search(text) else [])
        project.direct.update(["bedrock"] if _HTTP_2.search(text) else [])
    if b"anthropicfoundry" in text and _OWN_RESOURCE.search(text):
        project.direct.add("foundry")
    if any(word in text for word in (b"aws", b"boto", b"s3", b"smart_open", b"pynamodb", b"sagemaker", b"watchtower")):
        project.other_aws = project.other_aws or bool(_OTHER_AWS.search(text))
    project.calls_elsewhere = project.calls_elsewhere or bool(_OTHER_SDK.search(text))
