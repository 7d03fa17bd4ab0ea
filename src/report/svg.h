#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace halftape::report {

/// For use inside HTML or SVG, as text or as an attribute.
std::string escaped(std::string_view text);

struct Axis {
  std::string title;
  /// It runs from 0 to at least this.
  double most;
  std::string unit = {};
};

struct Spot {
  double x;
  double y;
};

/// A chart with two axes and a legend. Positions are in the axes' units, and text is escaped here.
class Chart {
 public:
  /// `size` is in pixels.
  Chart(const std::string& title, const Axis& x, const Axis& y, Spot size = {760, 400});

  void line(const std::vector<Spot>& spots, std::string_view colour, bool dashed = false);
  void area(const std::vector<Spot>& outline, std::string_view colour);
  /// `note` shows when the pointer rests on it.
  void dot(Spot spot, std::string_view colour, bool filled, const std::string& note);
  void legend(const std::string& name, std::string_view colour);
  std::string svg() const { return side_by_side({*this}); }
  /// One picture, on white so that it reads on a dark page too.
  static std::string side_by_side(const std::vector<Chart>& charts);

 private:
  Spot pixel(Spot spot) const;
  std::string pixels(const std::vector<Spot>& spots) const;
  void text(Spot at, const std::string& words, std::string_view attributes);

  Spot size_;
  Spot end_;
  Spot next_legend_;
  std::string body_;
};

}  // namespace halftape::report
