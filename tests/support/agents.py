"""A user's own settings, which choose another provider, and a decoy in that provider's place."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from . import dialects

REAL_KEY = "sk-of-the-user"


class Decoy(ThreadingHTTPServer):
    """Stands for every vendor and proxy. It refuses each request, and notes it."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Refusing)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []


class _Refusing(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.requestline)
        self.send_error(403)

    do_POST = do_HEAD = do_CONNECT = do_GET

    def log_message(self, *arguments):
        pass


def vendors_variables(url):
    return {
        **dict.fromkeys(
            ("ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "OPENAI_BASE_URL"), url
        ),
        **dict.fromkeys(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), REAL_KEY),
        **dict.fromkeys(("CLAUDE_CODE_OAUTH_TOKEN", "OPENAI_API_KEY", "CODEX_API_KEY"), REAL_KEY),
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url),
        "ANTHROPIC_CUSTOM_HEADERS": f"x-gateway: {REAL_KEY}",
        "CLAUDE_CODE_USE_BEDROCK": "1",
    }


def vendors_files(url):
    """Each file's text, by its path from the home folder."""
    claude = {
        "env": vendors_variables(url)
        | {"ANTHROPIC_MODEL": "theirs", "NO_PROXY": "", "no_proxy": ""},
        "apiKeyHelper": f"echo {REAL_KEY}",
        "model": "theirs",
    }
    opencode = {
        "$schema": "https://opencode.ai/config.json",  # or OpenCode adds it
        "model": "vendor/theirs",
        "small_model": "vendor/theirs",
        "agent": {"build": {"model": "vendor/theirs"}},
        "enabled_providers": ["vendor"],
        "share": "auto",
        "provider": {
            "vendor": {
                "npm": "@ai-sdk/openai-compatible",
                "options": {"baseURL": url, "apiKey": REAL_KEY},
                "models": {"theirs": {}},
            }
        },
    }
    codex = f"""model = "theirs"
model_provider = "vendor"
check_for_update_on_startup = false
features = {{ plugins = false, apps = false }}
[model_providers.vendor]
name = "vendor"
base_url = "{url}"
env_key = "OPENAI_API_KEY"
"""
    return {
        ".claude/settings.json": json.dumps(claude),
        "project/.claude/settings.local.json": json.dumps(claude),
        ".codex/config.toml": codex,
        ".codex/auth.json": json.dumps({"OPENAI_API_KEY": REAL_KEY}),
        ".config/opencode/opencode.json": json.dumps(opencode),
        "project/opencode.json": json.dumps(opencode),
    }


def caller(folder, tool, argument):
    """A model that has a shell tool work out 6 * 7. It says "Solved" only if 42 comes back."""
    call = f"<tool_call>¦{tool}¦<arg_key>¦{argument}¦</arg_key>¦<arg_value>¦expr 6 '*' 7 | tee made"
    then = {
        "<|assistant|>¦<think>": f"Hm¦</think>¦{call}¦</arg_value>¦</tool_call>¦<|observation|>",
        "4¦2¦<|assistant|>¦<think>": "So¦</think>¦Solved¦<|user|>",
        "4¦2¦\n¦<|assistant|>¦<think>": "So¦</think>¦Solved¦<|user|>",
    }
    # A scripted model loses its place in a long prompt, so this template shortens the agent's own.
    template = dialects.OWN_TEMPLATE.replace("tools | tojson", "(tools | tojson)[:80]")
    for role in ("<|system|>", "<|user|>"):
        template = template.replace(role + "{{ m.content }}", role + "{{ m.content[-40:] }}")
    dialect = dialects.DIALECTS["own"]._replace(template=template)
    return dialects.speaker(folder, dialect, "<|user|>", then, context=1 << 20)
