import base64
import html
import json
import shlex
from urllib.parse import quote_plus
from xml.sax import saxutils

import markupsafe
import pytest

from xpubuild.config.user_options import UserOptions
from xpubuild.errors import XpubuildError
from xpubuild.files import MEGABYTE
from xpubuild.redact import Redactor, is_secret_name, redactor, secrets_in, without_login_of, without_secrets
from xpubuild.system.process import Captured, must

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
    assert without_secrets(text) == redactor.code(text.encode()).decode() == "-DX=*** -O2"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "hf_hub",
        "task-" + "a" * 20,
        "0123abcd" * 5,
        "docker run -u 1000:1000",
        "curl -u me:$PW x",
        "x --max-tokens 4096 --tokenizer gpt2 --no-token --verbose",
    ],
)
def test_ordinary_text_holds_no_token(text):
    assert without_secrets(text) == text


@pytest.mark.parametrize(
    ("text", "shown", "secrets"),
    [
        ("HF_TOKEN=hunter22 python t.py", "HF_TOKEN=*** python t.py", {"hunter22"}),
        ("DB_PASSWORD='two words' x", "DB_PASSWORD='***' x", {"two words"}),
        ("cmake -DMY_SECRET=hunter22", "cmake -DMY_SECRET=***", {"hunter22"}),
        ("A='MY_TOKEN=hunter22'", "A='MY_TOKEN=***'", {"hunter22"}),
        ("login --token hunter22", "login --token ***", {"hunter22"}),
        (
            "serve --api-key hunter22 --db-password=letmein",
            "serve --api-key *** --db-password=***",
            {"hunter22", "letmein"},
        ),
        ("export MY_TOKEN=hunter22; x", "export MY_TOKEN=*** x", {"hunter22", "hunter22;"}),
        ("curl -sS x -u 'me:hunter22'", "curl -sS x -u 'me:***'", {"hunter22"}),
        ("sshpass -p hunter22 ssh x", "sshpass -p *** ssh x", {"hunter22"}),
        ("curl -H 'Authorization: Bearer abcdef' x", "curl -H 'Authorization: Bearer ***' x", {"abcdef"}),
        ("http://host/a?token=abcdef&b=1", "http://host/a?token=***&b=1", {"abcdef"}),
        ('{"api_key": "hunter22"}', '{"api_key": "***"}', {"hunter22"}),
        ("redis://me:hunter22@cache", "redis://***@cache", {"hunter22"}),
        (f"echo hf_{'a1B2' * 8}", "echo ***", {f"hf_{'a1B2' * 8}"}),
    ],
)
def test_a_secret_in_a_command_is_hidden(text, shown, secrets):
    assert (without_secrets(text), secrets_in(text)) == (shown, secrets)


@pytest.mark.parametrize(
    "text",
    [
        "TOKENIZERS_PARALLELISM=false x",
        "HF_TOKEN=$HF_TOKEN x",
        "python hf_transformers_smoke_test.py",
        "A=b",
        "curl -H 'Authorization: Bearer $MINE'",
        "auto token = words[0];",
        "run --tokenizer=gpt2-large --max-tokens=4096",
        "bisect '--case=a.B::test_generate[cpu-MAX_TOKENS=4096]'",
    ],
)
def test_what_only_looks_like_a_secret_stays(text):
    assert (without_secrets(text), secrets_in(text)) == (text, set())


def test_a_tests_id_shields_only_its_own_parameters():
    assert (
        without_secrets(f"test_a[{TOKENS[0]}] MY_TOKEN=abc [MY_KEY=abc ]") == "test_a[***] MY_TOKEN=*** [MY_KEY=*** ]"
    )


def test_a_programs_error_loses_its_secrets_before_it_is_cut():
    redactor.learn({"Tr0ub4dor-and-more"})
    with pytest.raises(XpubuildError) as raised:
        must(Captured(1, b"", "Tr0ub4dor-and-more" + "." * 1490), "git failed")
    assert "more" not in raised.value.message


@pytest.mark.parametrize("login", ["me:a/b c", "me:123/x", "dG9r/ZW4="])
def test_a_login_with_a_slash_is_hidden_by_its_address(login):
    address = f"https://{login}@mirror.test/x"
    assert without_login_of(address, f"Cannot fetch {address}/y.") == "Cannot fetch https://***@mirror.test/x/y."


def test_an_address_is_changed_only_if_it_has_an_at_sign():
    plain, like_a_login = "https://mirror.test:80/a", "https://mirror.test:80/a@b"
    assert without_login_of(plain, f"{plain}, me@home") == f"{plain}, me@home"
    assert without_login_of(like_a_login, like_a_login) == "https://***@b"


def test_a_secret_is_blotted_out_wherever_it_lies_in_a_log(tmp_path):
    log = tmp_path / "log"
    before = b"x" * (MEGABYTE - 3)
    log.write_bytes(before + b"hunter22 and hunter22")
    redactor.learn({"hunter22", "x"})
    redactor.blot_out(log)
    assert log.read_bytes() == before + b"******** and ********"


def test_a_long_chain_of_assignments_is_no_trouble():
    assert without_secrets("A=" * 100_000 + "MY_TOKEN=" * 100_000) == "A=" * 100_000 + "MY_TOKEN=***"


def test_the_redactor_knows_the_secrets_of_all_options_and_of_the_proxy(monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "passed-on")
    redactor.start_run({"HTTPS_PROXY": "http://me:for%40proxy@proxy.invalid", "HOME": "/home/me"})
    options = UserOptions(set_=("db_pass=declared",), pass_env=("SERVICE_TOKEN",), remote_cache="redis://:a+cache@x")
    assert options.options
    assert redactor.text("passed-on declared a%2Bcache for@proxy /home/me") == "*** *** *** *** /home/me"


def test_an_ordinary_word_or_a_directory_garbles_no_document(tmp_path):
    redactor.learn({"test", "hunter22", str(tmp_path)})
    document = {"by": "test", "wheel": f"{tmp_path}/test/a.whl", "error": "hunter22 at redis://me:test@cache"}
    assert redactor.document(document) == {**document, "error": "*** at redis://***@cache"}
    assert redactor.text("It is test") == "It is ***"


ODD = "Tr0ub&'4\"dor<3>/\\é +xyz"


@pytest.mark.parametrize(
    "escape",
    [
        html.escape,
        json.dumps,
        repr,
        shlex.quote,
        quote_plus,
        saxutils.quoteattr,
        lambda text: repr(text.encode()),
        lambda text: str(markupsafe.escape(text)),
        *(lambda text, user=user: base64.b64encode(f"{user}:{text}".encode()).decode() for user in ("a", "ab", "abc")),
    ],
)
def test_a_secret_is_hidden_in_any_escaping(escape):
    known = Redactor()
    known.learn([ODD])
    printed = known.text(escape(ODD))
    assert "***" in printed and len(printed) < 16
