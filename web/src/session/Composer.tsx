// The box that messages are written in. Its draft survives a reload.

import { ArrowUp, ImagePlus, ListEnd, Square, X } from "lucide-react";
import { useRef, useState, type KeyboardEvent, type ReactNode } from "react";

import { stored, useStored } from "../store";
import { Button } from "../ui/basics";
import { report } from "../ui/toasts";
import { newKey, type Message } from "./message";

export type When = "steer" | "follow_up";

const MAX_IMAGE_BYTES = 20 << 20;
const EMPTY = { text: "", key: "" };
/** With a keyboard on the screen, Enter starts a new line and focus would cover half the page. */
const isTouch = matchMedia("(pointer: coarse)").matches;

async function imageOf(file: File): Promise<Message["images"][number]> {
  if (!/^image\/(png|jpeg|gif|webp)$/.test(file.type))
    throw new Error(`${file.name} is not a PNG, JPEG, GIF or WebP picture.`);
  if (file.size > MAX_IMAGE_BYTES) throw new Error(`${file.name} has more than 20 MB; make it smaller.`);
  const reader = new FileReader();
  reader.readAsDataURL(file);
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }));
  return { name: file.name, base64: String(reader.result).split(",")[1]! };
}

interface Props {
  /** Names the draft. */
  name: string;
  placeholder: string;
  onSend: (message: Message, when: When) => Promise<unknown>;
  /** Told of a draft's first key. */
  onType?: () => void;
  /** Given while a turn runs. */
  onStop?: () => Promise<unknown>;
  children?: ReactNode;
}

export function Composer({ name, placeholder, onSend, onType, onStop, children }: Props) {
  const [draft, setDraft] = useStored(`draft:${name}`, EMPTY);
  const [sending, setSending] = useState(false);
  // Kept apart, as the text is saved at every key.
  const [images, setImages] = useStored<Message["images"]>(`pictures:${name}`, []);
  const picker = useRef<HTMLInputElement>(null);
  const latest = () => stored<typeof EMPTY>(`draft:${name}`) ?? EMPTY;
  const type = (text: string) => setDraft({ text, key: newKey() });
  const changeImages = (change: (images: Message["images"]) => Message["images"]) => {
    setImages(change(stored(`pictures:${name}`) ?? []));
    type(latest().text);
  };
  const attach = (files: FileList | null) => {
    for (const file of files ?? []) imageOf(file).then((image) => changeImages((images) => [...images, image]), report);
  };
  const isReady = !sending && (draft.text.trim() !== "" || images.length > 0);

  const send = async (when: When) => {
    if (!isReady) return;
    setSending(true);
    try {
      await onSend({ ...draft, images, text: draft.text.trim() }, when);
      // What was typed meanwhile stays.
      const { text, key } = latest();
      if (key === draft.key) setDraft(undefined);
      else type(text.startsWith(draft.text) ? text.slice(draft.text.length) : text);
      setImages(undefined);
    } catch (error) {
      report(error);
    }
    setSending(false);
  };
  const press = (event: KeyboardEvent) => {
    if (event.nativeEvent.isComposing) return;
    if (event.key === "Escape") onStop?.().catch(report);
    if (event.key !== "Enter" || event.shiftKey || isTouch) return;
    event.preventDefault();
    void send(event.altKey ? "follow_up" : "steer");
  };
  return (
    <div
      className="composer"
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => event.dataTransfer.files.length && (event.preventDefault(), attach(event.dataTransfer.files))}
    >
      {images.length > 0 && (
        <div className="row wrap">
          {images.map((image, at) => (
            <Button
              key={at}
              icon={X}
              label={`Remove ${image.name}`}
              onClick={() => changeImages((images) => images.toSpliced(at, 1))}
            >
              {image.name}
            </Button>
          ))}
        </div>
      )}
      <textarea
        aria-label="Message"
        autoFocus={!isTouch}
        placeholder={placeholder}
        rows={Math.min(8, draft.text.split("\n", 8).length)}
        value={draft.text}
        onChange={(event) => (draft.text || onType?.(), type(event.target.value))}
        onKeyDown={press}
        onPaste={(event) => attach(event.clipboardData.files)}
      />
      <div className="row wrap">
        <input
          ref={picker}
          type="file"
          accept="image/*"
          multiple
          hidden
          onChange={({ target }) => (attach(target.files), (target.value = ""))}
        />
        <Button tone="quiet" icon={ImagePlus} label="Attach a picture" onClick={() => picker.current?.click()} />
        {children}
        <div className="row end">
          {onStop && <Button icon={Square} className="stop" label="Stop" title="Stop (Esc)" onClick={onStop} />}
          {onStop && isReady && (
            <Button icon={ListEnd} title="Send when the agent is done (Alt+Enter)" onClick={() => send("follow_up")}>
              Queue
            </Button>
          )}
          <Button
            tone="primary"
            icon={ArrowUp}
            label={onStop ? "Steer" : "Send"}
            disabled={!isReady}
            onClick={() => send("steer")}
          >
            {onStop && isReady && "Steer"}
          </Button>
        </div>
      </div>
    </div>
  );
}
