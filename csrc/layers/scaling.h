// Scale and Normalize, and their inverse.
#pragma once

#include "layers/reductions.h"

namespace tsengine { namespace {

// y = (x - center) / scale, with a center and a scale for each channel and lane.
template <class T>
class Scaling : public Layer<T> {
 protected:
  using Layer<T>::y;

  Scaling(Slot x, Layout& layout)
      : x_(x),
        center_(layout.allocate(1, x.width)),
        scale_(layout.allocate(1, x.width)),
        inverse_(layout.allocate(1, x.width)) {
    y = layout.allocate(x.steps, x.width);
    y.is_input = true;
    layout.scalings.push_back({y, center_, scale_});
    layout.work += 4 * x.size();
  }

  void scale_window(const Tile<T>& tile) const {
    const Index n = tile.size(center_);
    const T *x = tile.value(x_), *center = tile.value(center_), *scale = tile.value(scale_);
    T *inverse = tile.value(inverse_), *out = tile.value(y);
    TSENGINE_SIMD
    for (Index i = 0; i < n; ++i) inverse[i] = 1 / scale[i];
    for (Index step = 0; step < y.steps; ++step, x += n, out += n) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) out[i] = (x[i] - center[i]) * inverse[i];
    }
  }

  void backward_window(const Tile<T>& tile) const {
    const Index n = tile.size(center_);
    const T *out = tile.value(y), *dy = tile.gradient(y), *inverse = tile.value(inverse_);
    T *dx = tile.gradient(x_), *dcenter = tile.gradient(center_), *dscale = tile.gradient(scale_);
    for (Index step = 0; step < y.steps; ++step, out += n, dy += n, dx += n) {
      TSENGINE_SIMD
      for (Index i = 0; i < n; ++i) {
        const T gradient = dy[i] * inverse[i];
        dx[i] += gradient, dcenter[i] -= gradient, dscale[i] -= gradient * out[i];
      }
    }
  }

  Slot x_, center_, scale_, inverse_;
};

template <class T>
class Scale : public Scaling<T> {
 public:
  Scale(const LayerPlan& plan, Slot x, Layout& layout)
      : Scaling<T>(x, layout),
        centers_(plan.parameter("center")),
        scales_(plan.parameter("scale")) {}

  void forward(const Tile<T>& tile) const override {
    tile.compute(Product<T>(tile.value(this->center_), centers_.rows).plus(centers_));
    tile.compute(Product<T>(tile.value(this->scale_), scales_.rows).plus(scales_));
    this->scale_window(tile);
  }

  void backward(Tile<T>& tile) const override {
    if (tile.requires_grad(this->y)) this->backward_window(tile);
  }

 private:
  Parameter centers_, scales_;
};

template <class T>
class Normalize : public Scaling<T> {
  using Base = Scaling<T>;
  using Base::x_, Base::center_, Base::scale_;

 public:
  Normalize(const LayerPlan& plan, Slot x, Layout& layout)
      : Base(x, layout),
        targets_(layout.plan.targets),
        last_(plan.option("last") > 0 ? plan.option("last") : x.steps),
        epsilon_(plan.option("epsilon")) {}

  void forward(const Tile<T>& tile) const override {
    const Index lanes = tile.lanes(), n = tile.size(center_), first = x_.steps - last_;
    std::fill_n(tile.value(center_), n, T(0));
    std::fill_n(tile.value(scale_), n, T(1));
    for (const Index channel : targets_) {
      const T* x = tile.value(x_) + channel * lanes;
      T *center = tile.value(center_) + channel * lanes,
        *scale = tile.value(scale_) + channel * lanes;
      mean_over(last_, lanes, center,
                [=](Index step, Index i) { return x[(first + step) * n + i]; });
      mean_over(x_.steps, lanes, scale,
                [=](Index step, Index i) { return std::abs(x[step * n + i] - center[i]); });
      for (Index i = 0; i < lanes; ++i) scale[i] += epsilon_;
    }
    Base::scale_window(tile);
  }

  void backward(Tile<T>& tile) const override {
    if (!tile.requires_grad(this->y)) return;
    Base::backward_window(tile);
    const Index lanes = tile.lanes();
    for (const Index channel : targets_) {
      const Index at = channel * lanes;
      const T *center = tile.value(center_) + at, *dscale = tile.gradient(scale_) + at;
      T* dcenter = tile.gradient(center_) + at;
      const T weight = T(1) / x_.steps;
      for (Index step = 0; step < x_.steps; ++step) {
        const T* x = tile.value(x_.step(step)) + at;
        T* dx = tile.gradient(x_.step(step)) + at;
        TSENGINE_SIMD
        for (Index i = 0; i < lanes; ++i) {
          const T gradient = dscale[i] * (x[i] > center[i]   ? weight
                                          : x[i] < center[i] ? -weight
                                                             : 0);
          dx[i] += gradient, dcenter[i] -= gradient;
        }
      }
      for (Index step = x_.steps - last_; step < x_.steps; ++step) {
        add_scaled(dcenter, T(1) / last_, tile.gradient(x_.step(step)) + at, lanes);
      }
    }
  }

 private:
  const std::vector<Index>& targets_;
  Index last_;
  T epsilon_;
};

// Unscale and Denormalize: y = x * scale + center, where x holds whole steps of targets.
template <class T>
class Inverse : public Layer<T> {
  using Layer<T>::y;

 public:
  Inverse(const LayerPlan&, Slot x, Layout& layout)
      : x_(x), scaling_(layout.scalings.back()), targets_(layout.plan.targets) {
    layout.scalings.pop_back();
    y = layout.allocate(x.steps, x.width);
  }

  void forward(const Tile<T>& tile) const override {
    const T *x = tile.value(x_), *center = tile.value(scaling_.center);
    const T* scale = tile.value(scaling_.scale);
    T* out = tile.value(y);
    each_value(tile.lanes(), [=](Index i, Index k) { out[i] = x[i] * scale[k] + center[k]; });
  }

  void backward(Tile<T>& tile) const override {
    const T *x = tile.value(x_), *scale = tile.value(scaling_.scale), *dy = tile.gradient(y);
    T *dx = tile.gradient(x_), *dcenter = tile.gradient(scaling_.center);
    T* dscale = tile.gradient(scaling_.scale);
    each_value(tile.lanes(), [=](Index i, Index k) {
      dx[i] += dy[i] * scale[k], dcenter[k] += dy[i], dscale[k] += dy[i] * x[i];
    });
  }

 private:
  // Calls f(offset in x, offset of its channel in the center and scale).
  template <class F>
  TSENGINE_INLINE void each_value(Index lanes, F f) const {
    for (Index row = 0; row < y.size();) {
      for (const Index channel : targets_) {
        TSENGINE_SIMD
        for (Index lane = 0; lane < lanes; ++lane) f(row * lanes + lane, channel * lanes + lane);
        ++row;
      }
    }
  }

  Slot x_;
  Scaled scaling_;
  const std::vector<Index>& targets_;
};

}}
