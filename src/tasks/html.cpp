#include "tasks/html.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "data/text.h"
#include "data/write_png.h"

namespace pullback::tasks::html {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; --line: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 860px; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.5em; overflow-wrap: anywhere } h2 { font-size: 1.15em; margin-top: 2em }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } .wide { overflow-x: auto }
td, th { padding: .25em .6em; border-bottom: 1px solid var(--line); text-align: right }
td:first-child, th:first-child, .words td, .words th { text-align: left }
.words td { overflow-wrap: anywhere; min-width: 6em }
.matrix td, .matrix th { padding: .25em .5em; border: 0 } li { overflow-wrap: anywhere }
svg { max-width: 100% } svg text { font-size: 12px; fill: currentColor } img { display: block }
.legend span { margin-right: 1.2em; font-size: 13px; overflow-wrap: anywhere }
)";

constexpr const char* kColours[kMostLines] = {"#2f6fd0", "#d9730d", "#2a9d58", "#d23c4b",
                                              "#8e5fc8", "#96644b", "#dc6eb9", "#808080",
                                              "#a8a61e", "#1aaabe"};

std::string base64(std::string_view bytes) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 3) {
    unsigned group = 0;
    for (size_t j = i; j < i + 3; ++j)
      group = group << 8 | (j < bytes.size() ? static_cast<unsigned char>(bytes[j]) : 0);
    for (size_t j = 0; j < 4; ++j)
      text += i + j <= bytes.size() ? kDigits[group >> (18 - 6 * j) & 63] : '=';
  }
  return text;
}

/// An axis whose marks are round numbers.
struct Axis {
  Axis(double least, double most) {
    const double rough = std::max(most - least, 1e-30) / 5;
    const double unit = std::pow(10, std::floor(std::log10(rough)));
    const double units = rough / unit - 1e-9;
    step = unit * (units <= 1 ? 1 : units <= 2 ? 2 : units <= 5 ? 5 : 10);
    first = std::floor(least / step);
    steps = std::max(static_cast<int>(std::ceil(most / step - first - 1e-9)), 1);
  }

  [[nodiscard]] double mark(int i) const { return (first + i) * step; }
  [[nodiscard]] double share(double x) const { return (x / step - first) / steps; }

  double step;
  double first;
  int steps;
};

Axis axis_for(const std::vector<Line>& lines, double Points::value_type::*coordinate) {
  double least = 0;
  double most = 0;
  for (const Line& line : lines) {
    for (const auto& point : line.points) {
      if (!std::isfinite(point.*coordinate)) continue;
      least = std::min(least, point.*coordinate);
      most = std::max(most, point.*coordinate);
    }
  }
  return {least, most};
}

}  // namespace

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : data::printable(text)) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    result += special ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

std::string row_of(const std::vector<std::string>& cells, std::string_view tag) {
  std::string html = "<tr>";
  for (const std::string& cell : cells) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
  return html + "</tr>\n";
}

std::string section(std::string_view title, std::string_view style, const std::string& rows) {
  return fmt::format("<h2>{}</h2>\n<div class=\"wide\"><table class=\"{}\">\n{}</table></div>\n",
                     escaped(title), style, rows);
}

std::string image(const Array& pixels) {
  return fmt::format(R"(<img alt="" src="data:image/png;base64,{}">)",
                     base64(data::encode_png(pixels)));
}

std::string page(std::string_view title, const std::string& body) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{0}</title>
<style>{1}</style>
<h1>{0}</h1>
{2}</html>
)",
                     escaped(title), kStyle, body);
}

std::string chart(const std::vector<Line>& lines, std::string_view across, std::string_view up,
                  int width) {
  constexpr int kLeft = 50;
  const int right = width - 12;
  const Axis horizontal = axis_for(lines, &Points::value_type::first);
  const Axis vertical = axis_for(lines, &Points::value_type::second);
  const auto x = [&](double value) { return kLeft + (right - kLeft) * horizontal.share(value); };
  const auto y = [&](double value) { return 250 - 220 * vertical.share(value); };
  std::string svg = fmt::format(
      R"(<svg width="{0}" viewBox="0 0 {0} 292" role="img" aria-label="{1} by {2}">)"
      R"(<text x="{3}" y="16">{1}</text><text x="{4}" y="286" text-anchor="middle">{2}</text>)",
      width, escaped(up), escaped(across), kLeft, (kLeft + right) / 2);
  for (int i = 0; i <= vertical.steps; ++i) {
    svg +=
        fmt::format(R"svg(<path d="M{0} {1:.1f}H{2}" stroke="var(--line)"/>)svg"
                    R"(<text x="{0}" y="{1:.1f}" dx="-6" dy="4" text-anchor="end">{3:.3g}</text>)",
                    kLeft, y(vertical.mark(i)), right, vertical.mark(i));
  }
  for (int i = 0; i <= horizontal.steps; ++i) {
    svg += fmt::format(R"(<text x="{:.1f}" y="268" text-anchor="middle">{:g}</text>)",
                       x(horizontal.mark(i)), horizontal.mark(i));
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    constexpr size_t kMostDots = 12;
    std::string points;
    for (const auto& point : lines[i].points) {
      points += fmt::format("{:.1f},{:.1f} ", x(point.first), y(point.second));
      if (lines[i].points.size() > kMostDots) continue;
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="2.5" fill="{}"/>)", x(point.first),
                         y(point.second), kColours[i]);
    }
    svg += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="1.5"/>)",
                       points, kColours[i]);
  }
  return svg + "</svg>\n";
}

std::string legend(const std::vector<Line>& lines) {
  std::string names;
  for (size_t i = 0; i < lines.size(); ++i) {
    names += fmt::format(R"(<span style="color:{}">&#9644;&nbsp;{}</span> )", kColours[i],
                         escaped(lines[i].name));
  }
  return "<div class=\"legend\">" + names + "</div>\n";
}

}  // namespace pullback::tasks::html
