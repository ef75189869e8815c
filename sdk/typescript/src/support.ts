/** Wakes all who wait. Take `next` before you look at what it announces, and no change is missed. */
export class Signal {
  #wake = () => {};
  next = this.#arm();

  wake(): void {
    this.#wake();
    this.next = this.#arm();
  }

  #arm(): Promise<void> {
    return new Promise((resolve) => (this.#wake = resolve));
  }
}

/** Waits for `promise`, but for at most `seconds`, and says whether it came. No timer is left to hold the process. */
export async function within(seconds: number, promise: Promise<unknown>): Promise<boolean> {
  let timer: ReturnType<typeof setTimeout> | undefined;
  const late = new Promise<boolean>((resolve) => {
    timer = setTimeout(resolve, Math.min(seconds * 1000, 2 ** 31 - 1), false);
  });
  try {
    return await Promise.race([promise.then(() => true), late]);
  } finally {
    clearTimeout(timer);
  }
}

/** For `catch`: lets errors of these kinds pass. */
export function ignore(...kinds: Array<new (message: string) => Error>): (error: unknown) => void {
  return (error) => {
    if (!kinds.some((kind) => error instanceof kind)) throw error;
  };
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
