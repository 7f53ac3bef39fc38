// Threads that step bands of large grids, while Verilator goes on with the rest of the chip. They
// wait by spinning, as a band takes microseconds. Whoever needs a result does what is left of it.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

class Crew {
 public:
  struct Job {
    std::function<void(int)> work;
    std::atomic<int> unfinished{0};
  };

  static int threads() {
    const char* setting = std::getenv("TPUGEN_THREADS");
    return std::max<int>(1, setting && *setting ? std::atoi(setting) : std::thread::hardware_concurrency());
  }

  // All the grids that one thread opens share a crew.
  static std::shared_ptr<Crew> of_this_thread(int helpers) {
    static thread_local std::weak_ptr<Crew> latest;
    auto crew = latest.lock();
    if (!crew || int(crew->helpers_.size()) != helpers) latest = crew = std::make_shared<Crew>(helpers);
    return crew;
  }

  explicit Crew(int helpers) {
    for (int n = 0; n < helpers; ++n) helpers_.emplace_back(&Crew::serve, this);
  }

  ~Crew() {
    over_ = true;
    for (auto& helper : helpers_) helper.join();
  }

  // Someone will call job.work(n) for each n below `shares`.
  void start(Job& job, int shares) {
    const std::lock_guard<std::mutex> lock(mutex_);
    job.unfinished = shares;
    for (int share = 0; share < shares; ++share) waiting_.push_back({&job, share});
    any_waiting_ = true;
  }

  void finish(Job& job) {
    for (int spins = 0; job.unfinished;)
      if (!work() && ++spins > kSpins) std::this_thread::yield();
  }

 private:
  static constexpr int kSpins = 1 << 14;

  // Does the oldest share, if there is one.
  bool work() {
    if (!any_waiting_) return false;
    std::unique_lock<std::mutex> lock(mutex_, std::try_to_lock);
    if (!lock || waiting_.empty()) return false;
    const auto [job, share] = waiting_.front();
    waiting_.pop_front();
    any_waiting_ = !waiting_.empty();
    lock.unlock();
    job->work(share);
    --job->unfinished;
    return true;
  }

  void serve() {
    using namespace std::chrono;
    for (auto last_job = steady_clock::now(); !over_;) {
      if (work())
        last_job = steady_clock::now();
      else if (steady_clock::now() - last_job > milliseconds(2))
        std::this_thread::sleep_for(milliseconds(2));
      else
        std::this_thread::yield();
    }
  }

  std::mutex mutex_;
  std::deque<std::pair<Job*, int>> waiting_;
  std::atomic<bool> any_waiting_{false}, over_{false};
  std::vector<std::thread> helpers_;
};
