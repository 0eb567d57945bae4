import pytest

from xpubuild.files import MEGABYTE
from xpubuild.redact import blot_out, is_secret_name, secrets_in, without_secrets, without_tokens
from xpubuild.reproduce.scrub import Scrubber

# These have the shape of a secret, and are put together here so that no scanner takes them for one.
TOKENS = [
    "ghp_" + "a" * 36,
    "hf_" + "b" * 34,
    "AKIA" + "C" * 16,
    ".".join(["eyJ" + "d" * 10, "e" * 10, "f" * 10]),
    "\n".join(f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END")),
]


@pytest.mark.parametrize("spell", [str.upper, str.lower, str.title])
@pytest.mark.parametrize("name", ["HF_TOKEN", "DB_PASSWORD", "APIKEY", "KEY", "GITHUB_PAT", "PROXY_AUTH"])
def test_a_secret_name_in_any_letter_case(name, spell):
    assert is_secret_name(spell(name))


@pytest.mark.parametrize("name", ["PATH", "USE_XPU", "KEYRING", "monkey", "GIT_AUTHOR_NAME", ""])
def test_an_ordinary_name(name):
    assert not is_secret_name(name)


@pytest.mark.parametrize("token", TOKENS, ids=["github", "hugging-face", "aws", "jwt", "private-key"])
def test_a_token_is_found_and_removed(token):
    text = f"-DX={token} -O2"
    assert without_tokens(text) == Scrubber({}, []).code(text) == "-DX=*** -O2"


@pytest.mark.parametrize("text", ["", "hf_hub", "task-" + "a" * 20, "0123abcd" * 5])
def test_ordinary_text_holds_no_token(text):
    assert without_tokens(text) == text


def test_the_scrubber_hides_secret_variables_but_not_a_path_that_reads_like_one():
    scrubber = Scrubber({"my_token": "abcdef"}, [])
    assert scrubber.value(["abcdef", "db_pass=x"]) == ["***", "db_pass=***"]
    table = {"HF_TOKEN": "x", "my_TOKEN": "x", "third_party/tokenizers": "0123abc"}
    assert scrubber.value(table) == {"HF_TOKEN": "***", "my_TOKEN": "***", "third_party/tokenizers": "0123abc"}


@pytest.mark.parametrize(
    ("text", "shown", "secrets"),
    [
        ("HF_TOKEN=hunter22 python t.py", "HF_TOKEN=*** python t.py", {"hunter22"}),
        ("DB_PASSWORD='two words' x", "DB_PASSWORD='***' x", {"two words"}),
        ("cmake -DMY_SECRET=hunter22", "cmake -DMY_SECRET=***", {"hunter22"}),
        ("A='MY_TOKEN=hunter22'", "A='MY_TOKEN=***'", {"hunter22"}),
        ("login --token hunter22", "login --token ***", {"hunter22"}),
        ("redis://me:hunter22@cache", "redis://***@cache", {"hunter22"}),
        (f"echo hf_{'a1B2' * 8}", "echo ***", {f"hf_{'a1B2' * 8}"}),
    ],
)
def test_a_secret_in_a_command_is_hidden(text, shown, secrets):
    assert (without_secrets(text), secrets_in(text)) == (shown, secrets)


@pytest.mark.parametrize(
    "text", ["TOKENIZERS_PARALLELISM=false x", "HF_TOKEN=$HF_TOKEN x", "python hf_transformers_smoke_test.py", "A=b"]
)
def test_what_only_looks_like_a_secret_stays(text):
    assert (without_secrets(text), secrets_in(text)) == (text, set())


def test_a_secret_is_blotted_out_wherever_it_lies_in_a_log(tmp_path):
    log = tmp_path / "log"
    before = b"x" * (MEGABYTE - 3)
    log.write_bytes(before + b"hunter22 and hunter22")
    blot_out(log, {"hunter22", "x"})
    assert log.read_bytes() == before + b"******** and ********"
