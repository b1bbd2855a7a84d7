// Prices that a reader enters. They are kept in the URL, and change nothing that is stored.

import type { VNode } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

import type { Place } from "../../gen/regatta/v1/result_pb";
import { Card } from "../parts/layout";
import { type Params, go } from "../route";

const PREFIX = "price.";
/** The coordinator refuses a price from here on. */
const MAX_PRICE = 1e12;

/** The parameters that hold a usable price. */
export function priceParams(params: Params): Params {
  const isPrice = (text?: string) => text && Number(text) >= 0 && Number(text) < MAX_PRICE;
  return Object.fromEntries(
    Object.entries(params).filter(([key, text]) => key.startsWith(PREFIX) && isPrice(text)),
  );
}

/** The prices as a request takes them. */
export function pricesIn(params: Params): Record<string, number> {
  const entries = Object.entries(priceParams(params));
  return Object.fromEntries(entries.map(([key, text]) => [key.slice(PREFIX.length), Number(text)]));
}

/** Each target with the price that applies to it now. */
export type Targets = [target: string, perHour: number | undefined][];

export function targetsOf(places: Place[]): Targets {
  const priceable = places.filter((entry) => "output_throughput_tok_s" in entry.values);
  return priceable.map((entry) => [entry.priceTarget, entry.pricePerHour]);
}

export function Prices(props: { targets: Targets; view: string; params: Params }): VNode | null {
  const { targets, view, params } = props;
  if (!targets.length) return null;
  const fields = [...new Map(targets)].sort(([a], [b]) => a.localeCompare(b));
  return (
    <Card title="Prices" note="what each costs an hour, in any one currency">
      <div class="prices">
        {fields.map(([target, perHour]) => (
          <NumberField
            key={target}
            label={target.replace(/\/gpu$/, ", each GPU").replace(/\/(?=https?:\/\/)/, " · ")}
            value={params[PREFIX + target]}
            // A job on several GPUs pays several times the price that this field takes.
            placeholder={perHour === undefined || target.endsWith("/gpu") ? "per hour" : perHour}
            onEnter={(text) => go(view, { ...params, [PREFIX + target]: text })}
          />
        ))}
      </div>
    </Card>
  );
}

interface NumberFieldProps {
  label: string;
  value?: string;
  placeholder?: string | number;
  onEnter: (text: string) => void;
}

/** Shows `value` whenever that changes, as on Back, and otherwise leaves what is typed alone. */
export function NumberField({ label, value, placeholder, onEnter }: NumberFieldProps): VNode {
  const input = useRef<HTMLInputElement>(null);
  useLayoutEffect(() => {
    if (input.current) input.current.value = value ?? "";
  }, [value]);
  return (
    <label class="field">
      <span>{label}</span>
      <input
        ref={input}
        type="number"
        min={0}
        max={MAX_PRICE - 1}
        step="any"
        placeholder={placeholder?.toString()}
        onChange={({ currentTarget: field }) => {
          if (field.reportValidity()) onEnter(field.value);
        }}
      />
    </label>
  );
}
