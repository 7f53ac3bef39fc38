// Threads that step some of a large grid's rows. They wait by spinning, as a step takes
// microseconds, and the caller does whatever none of them is awake to take.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <thread>

class Crew {
 public:
  static int threads() {
    const char* setting = std::getenv("TPUGEN_THREADS");
    return std::max<int>(1, setting && *setting ? std::atoi(setting) : std::thread::hardware_concurrency());
  }

  // The grids of a chip take turns, so all that one thread opens share a crew.
  static std::shared_ptr<Crew> of_this_thread(int helpers) {
    static thread_local std::weak_ptr<Crew> latest;
    auto crew = latest.lock();
    if (!crew || int(crew->helpers_.size()) != helpers) latest = crew = std::make_shared<Crew>(helpers);
    return crew;
  }

  explicit Crew(int helpers) : helpers_(helpers) {}

  // Calls job(0) here, and job(n) on the nth helper, whose cache then keeps that share.
  void run(const std::function<void(int)>& job, int helper = 0) {
    if (helper == int(helpers_.size())) return job(0);
    Offer offer{job, helper + 1};
    Offer* expected = nullptr;
    auto& slot = helpers_[helper].slot;
    const bool offered = slot.compare_exchange_strong(expected, &offer);
    run(job, helper + 1);
    if (!offered || slot.compare_exchange_strong(expected = &offer, nullptr)) return job(offer.share);
    for (int spins = 0; !offer.done; ++spins)
      if (spins > kSpins) std::this_thread::yield();
  }

 private:
  static constexpr int kSpins = 1 << 14;

  struct Offer {
    const std::function<void(int)>& job;
    int share;
    std::atomic<bool> done{false};
  };

  struct Helper {
    ~Helper() { over = true, thread.join(); }

    void serve() {
      using namespace std::chrono;
      for (auto last_job = steady_clock::now(); !over;) {
        if (Offer* offer = slot ? slot.exchange(nullptr) : nullptr) {
          offer->job(offer->share);
          offer->done = true;
          last_job = steady_clock::now();
        } else if (steady_clock::now() - last_job > milliseconds(2)) {
          std::this_thread::sleep_for(milliseconds(2));
        } else {
          std::this_thread::yield();
        }
      }
    }

    std::atomic<Offer*> slot{nullptr};
    std::atomic<bool> over{false};
    std::thread thread{&Helper::serve, this};
  };

  std::deque<Helper> helpers_;
};
