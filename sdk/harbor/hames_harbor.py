"""hames as an agent of Harbor: `harbor run --agent hames_harbor:Hames`. See docs/eval.md."""

import shlex
import shutil
from pathlib import Path
from typing import override

from harbor.agents.agent_auth_resolution import ModelConnectionSpec, ProviderAccess
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent, ErrorPattern, UnknownApiError
from harbor.agents.options import InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat
from harbor.models.trajectories import Trajectory
from pydantic import Field

BINARY = "/installed-agent/hames"
HOME = "/installed-agent/home"
INSTRUCTION = "/installed-agent/instruction.md"
HAMES = f"HAMES_HOME={HOME} {BINARY}"

# Where hames names a provider otherwise than Harbor does.
PROVIDERS = {"gemini": "google", "dashscope": "qwen", "vertex_ai": "vertex"}
APIS = {
    ModelApiFormat.OPENAI_CHAT_COMPLETIONS: "chat",
    ModelApiFormat.OPENAI_RESPONSES: "responses",
    ModelApiFormat.ANTHROPIC_MESSAGES: "messages",
    ModelApiFormat.GOOGLE_GENERATE_CONTENT: "gemini",
}


class Options(InstalledAgentOptions):
    binary: str | None = Field(None, description="A hames binary that runs in the container; by default, that on PATH.")
    flags: str = Field("", description="Further flags for `hames exec`, such as '--profile minimal --budget-usd 2'.")


class Hames(BaseInstalledAgent):
    options_model = Options
    options: Options
    capabilities = AgentCapabilities(atif=True, base_url=True, reasoning_effort=True, native_web_tools=True)
    MODEL_CONNECTION = ModelConnectionSpec(
        agent_provider_access=ProviderAccess(["HAMES_API_KEY"]), supported_api_formats=list(APIS)
    )
    # The transcript stays out of what these see, so a task that prints "rate limit" is not taken for one.
    ERROR_PATTERNS = [ErrorPattern(r"^exit code 4\b", UnknownApiError), *BaseInstalledAgent.ERROR_PATTERNS]  # noqa: RUF012

    @staticmethod
    @override
    def name() -> str:
        return "hames"

    @override
    def get_version_command(self) -> str:
        return f"{BINARY} --version"

    @override
    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    @override
    async def install(self, environment: BaseEnvironment) -> None:
        binary = Path(self.options.binary or shutil.which("hames") or "hames").expanduser().resolve()
        if not binary.is_file() or not is_linux_program(binary):
            raise RuntimeError(f"{binary} is no hames binary for Linux; name one with --ak binary=PATH")
        roots = await environment.exec("test -s /etc/ssl/certs/ca-certificates.crt -o -s /etc/ssl/cert.pem")
        await self.ensure_system_dependencies(
            environment, ("bash", "ca_certificates") if roots.return_code else ("bash",)
        )
        await environment.upload_file(binary, BINARY)
        tried = await environment.exec(f"chmod 755 {BINARY} && {BINARY} --version 2>&1", user="root")
        if tried.return_code:
            raise RuntimeError(
                f"{binary} does not run in this container; use a static build for its processor: {tried.stdout}"
            )

    @override
    async def configure(self, environment: BaseEnvironment) -> None:
        await self.exec_as_root(environment, f"mkdir -p {HOME} && chmod 1777 {HOME}")

    @override
    async def run(self, instruction: str, environment: BaseEnvironment, context: AgentContext) -> None:
        await self._upload_config_text(
            environment, content=self.render_instruction(instruction), remote_path=INSTRUCTION, filename="instruction"
        )
        flags, variables = self._flags_and_variables()
        # In the daemon, a server that the agent starts is still there when the verifier looks for it.
        start = f"{HAMES} exec --detach {shlex.join(flags)} - <{INSTRUCTION}"
        session = shlex.quote((await self.exec_as_agent(environment, start, env=variables)).stdout.split()[-1])
        logs = shlex.quote(str(self.environment_logs_dir))
        try:
            # Meeting a cap, which is exit code 3, is a result like any other.
            await self.exec_as_agent(
                environment,
                f"{HAMES} attach {session} >{logs}/hames.txt 2>&1; code=$?; [ $code = 0 ] || [ $code = 3 ] || "
                f'{{ echo "exit code $code"; tail -n 1 {logs}/hames.txt; exit $code; }}',
            )
        except BaseException:
            # After Harbor's timeout the agent must not work on beside the verifier.
            await environment.exec(f"{HAMES} daemon stop")
            raise
        finally:
            export = f"{HAMES} sessions export {session}"
            await environment.exec(
                f"cd {logs} && rm -f session.jsonl trajectory.json && {export} -o session.jsonl; "
                f"{export} --format atif -o trajectory.json; chmod a+r session.jsonl trajectory.json",
                env=variables,
            )

    def _flags_and_variables(self) -> tuple[list[str], dict[str, str]]:
        if not self.model_name:
            raise ValueError("hames needs a model; pass --model PROVIDER/NAME")
        connection = self.model_connection
        if self.options.base_url:
            model = connection.model_id or self.model_name
            flags = ["--base-url", self.options.base_url, "--model", model]
            variables = {"HAMES_API_KEY": connection.api_key} if connection.api_key else {}
        else:
            provider, slash, name = self.model_name.partition("/")
            flags = ["--model", PROVIDERS.get(provider, provider) + slash + name]
            variables = dict(connection.env)
        if connection.model_api_format:
            flags += ["--api", APIS[connection.model_api_format]]
        if self.options.reasoning_effort:
            flags += ["--effort", self.options.reasoning_effort]
        # The container is the sandbox, and nobody is there to answer a question.
        unusable = ["ask_user", "exit_plan", "parts", *(["web"] if self.options.disable_web_search else [])]
        flags += ["--mode", "full", *(f"--set=parts.tool.{tool}.enabled=false" for tool in unusable)]
        return flags + shlex.split(self.options.flags), variables

    @override
    def populate_context_post_run(self, context: AgentContext) -> None:
        path = self.logs_dir / "trajectory.json"
        if path.is_file() and (totals := Trajectory.model_validate_json(path.read_bytes()).final_metrics):
            context.n_input_tokens = totals.total_prompt_tokens
            context.n_cache_tokens = totals.total_cached_tokens
            context.n_output_tokens = totals.total_completion_tokens
            context.cost_usd = totals.total_cost_usd


def is_linux_program(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"
