// The choice of a model, of its effort and of a mode.

import type { protocol } from "hames";
import { ChevronDown } from "lucide-react";
import { useState } from "react";

import { joined, messageOf, short } from "../format";
import { call } from "../server/connection";
import { useCall } from "../server/queries";
import { Badge, Button, Dialog, Loaded, Notice, Select, useSettled } from "../ui/basics";

const MODES: Record<protocol.Mode, string> = { plan: "Plan only", ask: "Ask first", auto: "Auto", full: "No sandbox" };
const EFFORTS = (["none", "low", "medium", "high", "max"] as const).map(
  (effort) => [effort, `Effort: ${effort}`] as const,
);

export function ModeSelect(props: {
  mode?: protocol.Mode;
  modes?: protocol.Mode[];
  onChange: (mode: protocol.Mode) => void;
}) {
  const { mode, modes = Object.keys(MODES) as protocol.Mode[], onChange } = props;
  return (
    <Select label="Mode" value={mode} options={modes.map((mode) => [mode, MODES[mode]] as const)} onChange={onChange} />
  );
}

export function EffortSelect({
  effort,
  onChange,
}: {
  effort?: protocol.Effort;
  onChange: (effort: protocol.Effort) => void;
}) {
  return <Select label="Effort" value={effort} options={EFFORTS} onChange={onChange} />;
}

interface ModelProps {
  model?: string;
  folder: string;
  onChange: (model: string) => Promise<unknown>;
}

/** `opened` is for an owner that opens the dialog too. */
export function ModelButton({ opened, ...props }: ModelProps & { opened?: [boolean, (isOpen: boolean) => void] }) {
  const own = useState(false);
  const [isOpen, setOpen] = opened ?? own;
  return (
    <>
      <Button tone="quiet" className="model" label={`Model: ${props.model || "none"}`} onClick={() => setOpen(true)}>
        <span className="clip">{props.model || "Choose a model"}</span>
        <ChevronDown />
      </Button>
      {isOpen && <ModelDialog {...props} onClose={() => setOpen(false)} />}
    </>
  );
}

const COMMON = ["anthropic", "openai", "google", "openrouter"];
const isLocal = (url?: string | null) => /^https?:\/\/(localhost|127\.|\[::1\])/.test(url ?? "");

function ModelDialog({ folder, onChange, onClose }: ModelProps & { onClose: () => void }) {
  const [typed, setTyped] = useState("");
  const [key, setKey] = useState("");
  const [refused, setRefused] = useState("");
  const [keyless, setKeyless] = useState<string>();
  const setup = { folder };
  const words = useSettled(typed).split(/\s+/).filter(Boolean);
  const models = useCall("models/list", { words, setup }, { keepPreviousData: true });
  const providers = useCall("providers/list", { setup }).data;
  const hasEndpoint = useCall("config/read", { setup }).data?.settings.some(
    ({ key }) => /(^|\.)base_url$/.test(key) && !key.startsWith("providers."),
  );
  const providerOf = (model: string) => providers?.find(({ name }) => model.startsWith(`${name}/`));
  const locked = providers?.filter(({ has_key, base_url }) => !has_key && !isLocal(base_url));
  const lacksKey = (model: string) => locked?.some(({ name }) => model.startsWith(`${name}/`)) ?? false;

  // Such a provider's address depends on an account.
  const lacksAddress = (model: string) => providerOf(model)?.base_url === null;
  const rank = (model: string) => {
    const common = COMMON.indexOf(providerOf(model)?.name ?? "");
    return lacksAddress(model) ? 100 : lacksKey(model) ? 1 + (common < 0 ? COMMON.length : common) : 0;
  };

  const choose = async (model: string) => {
    if (!model.includes("/") && !hasEndpoint) return setRefused("Choose one from the list, or type PROVIDER/NAME.");
    if (lacksKey(model) && !keyless) return setKeyless(model);
    try {
      if (keyless) await call("providers/login", { provider: providerOf(model)!.name, key, setup });
      await onChange(model).then(onClose);
    } catch (error) {
      setRefused(messageOf(error));
    }
  };
  const listing = ({ name, context_window, prices }: protocol.ModelListing) => (
    <button key={name} type="button" className="row" onClick={() => choose(name)}>
      <span className="clip grow">{name}</span>
      {lacksKey(name) && <Badge>needs a key</Badge>}
      {lacksAddress(name) && <Badge>needs setting up</Badge>}
      <span className="muted aside">
        {joined(context_window && short(context_window), prices && `$${prices.input ?? 0} / $${prices.output ?? 0}`)}
      </span>
    </button>
  );
  return (
    <Dialog title="Choose a model" onClose={onClose}>
      <form onSubmit={(event) => (event.preventDefault(), choose(keyless ?? typed.trim()))}>
        {keyless ? (
          <label>
            Your API key for {providerOf(keyless)?.name}. It is kept in a file that only you can read.
            <input
              key="key"
              autoFocus
              type="password"
              autoComplete="off"
              value={key}
              onChange={(event) => setKey(event.target.value)}
            />
          </label>
        ) : (
          <input
            aria-label="Model"
            placeholder="Search, or type any PROVIDER/NAME"
            value={typed}
            onChange={(event) => setTyped(event.target.value)}
          />
        )}
        {refused && <Notice tone="error">{refused}</Notice>}
        {!keyless && (
          <Loaded query={models}>
            {(models) => (
              <div className="card list models">
                {models
                  .toSorted((a, b) => rank(a.name) - rank(b.name))
                  .slice(0, 50)
                  .map(listing)}
              </div>
            )}
          </Loaded>
        )}
        <footer>
          <Button type="submit" tone="primary" disabled={!(keyless ? key : typed).trim()}>
            {keyless ? `Use ${keyless}` : "Use this name"}
          </Button>
        </footer>
      </form>
    </Dialog>
  );
}
