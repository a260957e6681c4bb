// What to deploy: thresholds, calibration and NMS.
function describeCalibration({ verdict, score, share, exceptions, expected_error }) {
  const percent = `${(100 * share).toFixed(1)}%`;
  const sentences = [
    `The mean score is ${score.toFixed(3)}, and ${percent} of the detections are right.`,
    ...exceptions.map((range) => `From ${range.low} to ${range.high} it is ${range.verdict}.`),
    `On average, the scores are off by ${expected_error.toFixed(3)}.`,
  ];
  const opening = verdict ? `The model is ${verdict}.` : "On the whole, the model is not clearly over- or under-confident.";
  return html("span", {}, [html("b", {}, [opening]), ` ${sentences.join(" ")}`]);
}

function showReliability({ points }) {
  chart($("reliability"), "score", { "curve faint": [[0, 0], [1, 1]], curve: points }, points);
  $("reliability").append(
    svg("text", { x: 46, y: 28 }, ["under-confident"]),
    svg("text", { x: 338, y: 270, "text-anchor": "end" }, ["over-confident"]),
  );
}

section("goals", data.goals);
section("nms", data.nms);
section("calibration", data.calibration, describeCalibration);
if (data.calibration) showReliability(data.calibration);
