#include "report/svg.h"

#include <cmath>
#include <utility>

#include "core/text.h"

namespace halftape::report {
namespace {

// The margins around the axes.
constexpr double left = 72;
constexpr double right_margin = 28;
constexpr double top = 80;
constexpr double bottom_margin = 50;

/// 1, 2 or 5 times a power of ten, for at most ten ticks.
double tick_step(double most) {
  const double power = std::pow(10, std::floor(std::log10(std::max(most, 1e-9) / 10)));
  for (const double factor : {1, 2, 5}) {
    if (most / (factor * power) <= 10) return factor * power;
  }
  return 10 * power;
}

int tick_count(double most) { return std::max(1, static_cast<int>(std::ceil(most / tick_step(most)))); }

}  // namespace

std::string escaped(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool special = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    safe += special ? concat("&#", int{c}, ';') : std::string(1, c >= 0 && c < ' ' ? ' ' : c);
  }
  return safe;
}

Chart::Chart(const std::string& title, const Axis& x, const Axis& y, Spot size)
    : size_(size),
      end_{tick_count(x.most) * tick_step(x.most), tick_count(y.most) * tick_step(y.most)},
      next_legend_{left, 36} {
  const double right = size.x - right_margin;
  const double bottom = size.y - bottom_margin;
  const int labelled = size.x < 600 ? 2 : 1;  // A narrow chart has room for every other label.
  text({left, 24}, title, "font-size='15' font-weight='600'");
  for (int i = 0; i <= tick_count(x.most); ++i) {
    const double value = i * tick_step(x.most);
    line({{value, 0}, {value, end_.y}}, "#eceff1");
    if (i % labelled == 0)
      text({pixel({value, 0}).x, bottom + 18}, concat(value, x.unit), "text-anchor='middle'");
  }
  for (int i = 0; i <= tick_count(y.most); ++i) {
    const double value = i * tick_step(y.most);
    line({{0, value}, {end_.x, value}}, "#eceff1");
    text({left - 8, pixel({0, value}).y + 4}, concat(value, y.unit), "text-anchor='end'");
  }
  text({(left + right) / 2, size.y - 10}, x.title, "text-anchor='middle'");
  text({-(top + bottom) / 2, 18}, y.title, "text-anchor='middle' transform='rotate(-90)'");
}

Spot Chart::pixel(Spot spot) const {
  const double bottom = size_.y - bottom_margin;
  return {left + spot.x / end_.x * (size_.x - right_margin - left),
          bottom - spot.y / end_.y * (bottom - top)};
}

std::string Chart::pixels(const std::vector<Spot>& spots) const {
  std::string list;
  std::string previous;
  for (const Spot spot : spots) {
    const std::string point = concat(decimals(pixel(spot).x, 1), ',', decimals(pixel(spot).y, 1), ' ');
    if (std::exchange(previous, point) != point) list += point;
  }
  return list;
}

void Chart::text(Spot at, const std::string& words, std::string_view attributes) {
  body_ += concat("<text x='", at.x, "' y='", at.y, "' ", attributes, '>', escaped(words), "</text>\n");
}

void Chart::line(const std::vector<Spot>& spots, std::string_view colour, bool dashed) {
  body_ += concat("<polyline fill='none' stroke='", colour,
                  dashed ? "' stroke-width='1.5' stroke-dasharray='5 4" : "", "' points='", pixels(spots),
                  "'/>\n");
}

void Chart::area(const std::vector<Spot>& outline, std::string_view colour) {
  body_ += concat("<polygon fill='", colour, "' points='", pixels(outline), "'/>\n");
}

void Chart::dot(Spot spot, std::string_view colour, bool filled, const std::string& note) {
  body_ +=
      concat("<circle r='5' cx='", pixel(spot).x, "' cy='", pixel(spot).y, "' stroke-width='2' stroke='",
             colour, "' fill='", filled ? colour : "#fff", "'><title>", escaped(note), "</title></circle>\n");
}

void Chart::legend(const std::string& name, std::string_view colour) {
  const double length = 30 + 6.8 * static_cast<double>(name.size());
  if (next_legend_.x + length > size_.x) next_legend_ = {left, next_legend_.y + 18};
  body_ += concat("<rect width='11' height='11' y='", next_legend_.y, "' x='", next_legend_.x, "' fill='",
                  colour, "'/>\n");
  text({next_legend_.x + 16, next_legend_.y + 10}, name, "");
  next_legend_.x += length;
}

std::string Chart::side_by_side(const std::vector<Chart>& charts) {
  Spot whole{0, 0};
  std::string groups;
  for (const Chart& chart : charts) {
    groups += concat("<g transform='translate(", whole.x, ")'>\n", chart.body_, "</g>\n");
    whole = {whole.x + chart.size_.x, std::max(whole.y, chart.size_.y)};
  }
  return concat("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 ", whole.x, ' ', whole.y, "' width='",
                whole.x,
                "' font-family='system-ui, sans-serif' font-size='12' fill='#263238'>\n"
                "<rect width='100%' height='100%' rx='6' fill='#fff'/>\n",
                groups, "</svg>\n");
}

}  // namespace halftape::report
