// The input gradient of a convolution with too few channels to fill a vector.
//
// A product gives the gradient of each whole window along a row of dy, which is then added to dx.
#include "devices/cpu/convolution/convolution.h"
#include "devices/cpu/convolution/window.h"
#include "devices/cpu/products/register_tile.h"

namespace ebb::detail::EBB_ISA {
namespace {

template <class T>
class ShallowInputGradient {
 public:
  ShallowInputGradient(const Convolution& shape, int threads)
      : shape_(shape),
        height_(shape.axes[0]),
        width_(shape.axes[1]),
        window_(height_.size * width_.size * shape.channels),
        window_pitch_(whole_lines<T>(window_)),
        pitch_(panel_pitch<T>(window_)),
        parts_(count_parts(threads, shape.batch, convolution_work(shape))) {}

  std::size_t workspace_bytes() const {
    return (panels_size() + parts_ * width_.output * window_pitch_) * sizeof(T);
  }

  void run(const Call& call) const {
    T* panels = static_cast<T*>(call.workspace);
    pack_panels<T>({static_cast<const T*>(call.operands[1]), window_, 1}, shape_.filters, window_,
                   panels, pitch_, shape_.filters * pitch_);
    const Index image_size = height_.input * width_.input * shape_.channels;
    call.pool.run(parts_, [&](int part) {
      T* windows = panels + panels_size() + part * width_.output * window_pitch_;
      const Span images = share(shape_.batch, parts_, part);
      for (Index image = images.begin; image < images.end; ++image) {
        T* dx = static_cast<T*>(call.operands[2]) + image * image_size;
        fill(dx, image_size, T{});
        for (Index row = 0; row < height_.output; ++row) {
          const Index pixel = (image * height_.output + row) * width_.output;
          weigh(static_cast<const T*>(call.operands[0]) + pixel * shape_.filters, panels, windows);
          spread(windows, row, dx);
        }
      }
    });
  }

 private:
  Index panels_size() const {
    return whole_lines<T>(divide_up(window_, panel_width<T>) * shape_.filters * pitch_);
  }

  void weigh(const T* dy, const T* panels, T* windows) const {
    RegisterTile<T> tile;
    tile.inner = {shape_.filters, 1, pitch_};
    tile.for_each_height(width_.output, [&](Index first) {
      tile.point_at(dy + first * shape_.filters, shape_.filters, windows + first * window_pitch_,
                    window_pitch_);
      tile.multiply(panels, shape_.filters * pitch_, 0, round_up(window_, lanes<T>));
    });
  }

  void spread(const T* windows, Index row, T* dx) const {
    const Index channels = shape_.channels, step = width_.stride * channels;
    const Span taps = real_taps(height_, row);
    for (Index across = 0; across < width_.size; ++across) {
      const Span outputs = real_outputs(width_, across);
      for (Index down = taps.begin; down < taps.end; ++down) {
        const Index cell =
            cell_under(height_, row, down) * width_.input + cell_under(width_, 0, across);
        for (Index channel = 0; channel < channels; ++channel) {
          const T* from = windows + (down * width_.size + across) * channels + channel;
          for (Index i = outputs.begin; i < outputs.end; ++i) {
            dx[cell * channels + channel + i * step] += from[i * window_pitch_];
          }
        }
      }
    }
  }

  const Convolution& shape_;
  const WindowAxis &height_, &width_;
  Index window_;  ///< the elements of one filter
  Index window_pitch_, pitch_;
  int parts_;
};

}  // namespace

template <class T>
Routine<Convolution> shallow_input_gradient() {
  return routine_of<ShallowInputGradient<T>>;
}

template Routine<Convolution> shallow_input_gradient<float>();
template Routine<Convolution> shallow_input_gradient<double>();

}  // namespace ebb::detail::EBB_ISA
