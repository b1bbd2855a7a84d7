// The live dashboard, or an exported report if the page holds one.

import { render } from "preact";

import { Shell } from "./shell";
import "./styles/base.css";
import "./styles/charts.css";
import "./styles/parts.css";
import "./styles/forms.css";
import "./styles/lab.css";
import "./styles/start.css";
import "./styles/views.css";
import { Report } from "./views/report";

const report = document.getElementById("report")?.textContent;
const root = document.body.appendChild(document.createElement("div"));
render(report ? <Report json={report} /> : <Shell />, root);
