// The coordinator's gRPC API, over gRPC-Web, and the token that goes with each call.

import { Code, ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcWebTransport } from "@connectrpc/connect-web";

import { AlertService } from "../gen/regatta/v1/alert_service_pb";
import { BisectionService } from "../gen/regatta/v1/bisection_service_pb";
import { CapacityService } from "../gen/regatta/v1/capacity_service_pb";
import { FleetService } from "../gen/regatta/v1/fleet_service_pb";
import { OverviewService } from "../gen/regatta/v1/overview_service_pb";
import { PlanService } from "../gen/regatta/v1/plan_service_pb";
import { ResultService } from "../gen/regatta/v1/result_service_pb";
import { RunService } from "../gen/regatta/v1/run_service_pb";
import { ScheduleService } from "../gen/regatta/v1/schedule_service_pb";
import { StudyService } from "../gen/regatta/v1/study_service_pb";
import { TuningService } from "../gen/regatta/v1/tuning_service_pb";

// The token is kept in localStorage. A browser would send a cookie to every port of this host.
const TOKEN_KEY = "regatta-token";

export function token(): string | null {
  return localStorage.getItem(TOKEN_KEY);
}

export function setToken(value: string | null): void {
  if (value === null) localStorage.removeItem(TOKEN_KEY);
  else localStorage.setItem(TOKEN_KEY, value.replace(/[^!-~]/g, ""));
}

/** Fires "refused" when a call finds that the token is no longer accepted. */
export const access = new EventTarget();

const transport = createGrpcWebTransport({
  baseUrl: ".",
  interceptors: [
    (next) => async (request) => {
      request.header.set("authorization", `Bearer ${token() ?? ""}`);
      // Without this header, the coordinator leaves out words that release 0.1 does not know.
      request.header.set("regatta-words", "open");
      try {
        return await next(request);
      } catch (reason) {
        const isRefused = ConnectError.from(reason).code === Code.Unauthenticated;
        if (isRefused && request.method !== FleetService.method.getCaller)
          access.dispatchEvent(new Event("refused"));
        throw reason;
      }
    },
  ],
});

export const api = {
  alerts: createClient(AlertService, transport),
  bisections: createClient(BisectionService, transport),
  capacity: createClient(CapacityService, transport),
  fleet: createClient(FleetService, transport),
  overview: createClient(OverviewService, transport),
  plans: createClient(PlanService, transport),
  results: createClient(ResultService, transport),
  runs: createClient(RunService, transport),
  schedules: createClient(ScheduleService, transport),
  studies: createClient(StudyService, transport),
  tunings: createClient(TuningService, transport),
};
